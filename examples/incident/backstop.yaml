# Takes over order.notify as it is, and keeps its dead-letter queue.
queues:
  order.notify:
    retry:
      # Short enough to watch. In production, start from the default delays.
      maxRetries: 3
      delays: [500ms, 1s, 2s]
      maxDeferral: 5s
    deadLetter:
      queue: order.dlq
