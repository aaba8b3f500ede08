"""Well-formed calls to the control API, which set a test up."""

from harness import http_post


def publish(sidecar, queue, **fields):
    form = {"exchange": "", "routingKey": queue, "body": "text"} | fields
    return http_post(f"{sidecar}/v1/publish", form)["id"]


def lease(sidecar):
    """Publishes to the queue `pulled`, and receives a message from it."""
    publish(sidecar, "pulled")
    return http_post(f"{sidecar}/v1/queues/pulled/receive", {})["messages"][0]
