# RabbitMQ, the sample app and Backstop:
#
#   docker compose -f deploy/compose.yaml up --build
#
# Then publish {"fault": "flaky"} to the queue `orders` at http://127.0.0.1:15672 (demo/demo).
name: backstop

services:
  rabbitmq:
    image: docker.io/library/rabbitmq:4.2-management
    # The broker files its data under its host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: demo
      RABBITMQ_DEFAULT_PASS: demo
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672

  app:
    image: docker.io/library/python:3.13-slim
    command: [python, /app.py]
    user: "65532:65532"
    volumes:
      - ../examples/app.py:/app.py:ro
    ports:
      # Backstop's metrics: the service that owns a network publishes its ports.
      - 127.0.0.1:9871:9871

  backstop:
    build: ..
    command: [run, --metrics, "0.0.0.0:9871"]
    # As in a pod, the sidecar reaches the app on loopback.
    network_mode: service:app
    # So that it stops first. It needs no health checks to start: it waits for both by itself.
    depends_on: [app, rabbitmq]
    environment:
      BACKSTOP_CONFIG: /etc/backstop/backstop.yaml
      BACKSTOP_BROKER_URL: amqp://demo:demo@rabbitmq:5672
    volumes:
      - ../examples/backstop.yaml:/etc/backstop/backstop.yaml:ro
      # Bodies past maxBufferedBytes. A tmpfs would count as memory.
      - /tmp
    read_only: true
    cap_drop: [ALL]
    # Longer than shutdownTimeout, so that calls in flight can finish.
    stop_grace_period: 70s
