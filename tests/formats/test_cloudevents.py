"""What `format: cloudevents` sends, as the CloudEvents project's own SDK reads it."""

import queue
from datetime import UTC, datetime

import pika
import pytest
from cloudevents.core.bindings import http, rabbitmq
from cloudevents.core.v1.event import CloudEvent
from harness import Response, running_sidecar, serving

QUEUE = "order événements"


@pytest.fixture
def relay(backstop, vhost, tmp_path):
    """Publishes a message, and returns the event that the SDK makes of the request."""
    requests = queue.Queue()

    def answer(request):
        requests.put(http.HTTPMessage(dict(request.headers), request.body))
        return Response(204)

    def publish(body, **properties):
        with vhost.channel() as channel:
            channel.basic_publish("", QUEUE, body, pika.BasicProperties(**properties))
        return http.from_http_event(requests.get(timeout=30))

    vhost.declare(QUEUE)
    with serving(answer) as app:
        settings = {
            "broker": {"url": vhost.url},
            "app": {"url": app},
            "queues": {QUEUE: {"format": "cloudevents"}},
        }
        with running_sidecar(backstop, settings, tmp_path):
            yield publish


def own_event():
    attributes = {
        "id": "e-1",
        "source": "https://shop.example/orders?x=%20",
        "type": "example.order.paid",
        "subject": 'the "blue" café',
        "time": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
        "datacontenttype": "application/json",
        "tenant": "eu",
    }
    return CloudEvent(attributes, {"orderId": 7})


def test_a_plain_message_becomes_an_event(relay):
    event = relay(
        b'{"orderId": 7}', message_id="m 1%", type="order.paid", timestamp=1700000000
    )

    assert event.get_data() == {"orderId": 7}
    assert event.get_attributes() == {
        "specversion": "1.0",
        "id": "m 1%",
        "source": "/queues/order%20%C3%A9v%C3%A9nements",
        "type": "order.paid",
        "subject": QUEUE,
        "time": datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC),
        "datacontenttype": "application/json",
    }


def test_a_bare_message_with_a_timestamp_in_milliseconds_is_still_an_event(relay):
    event = relay(b"\xff\x00", timestamp=1700000000000)

    assert (event.get_type(), event.get_data()) == (QUEUE, b"\xff\x00")
    assert len(event.get_id()) == 36


@pytest.mark.parametrize(
    "encode", [rabbitmq.to_binary_event, rabbitmq.to_structured_event]
)
def test_an_event_that_the_sdk_published_keeps_its_attributes(relay, encode):
    sent = encode(own_event())
    event = relay(
        sent.body,
        headers=sent.headers,
        content_type=sent.content_type,
        message_id="another",
    )

    assert event.get_attributes() == own_event().get_attributes()
    assert event.get_data() == {"orderId": 7}


def test_a_whole_event_with_no_content_type_is_recognised(relay):
    event = relay(rabbitmq.to_structured_event(own_event()).body)

    assert event.get_attributes() == own_event().get_attributes()


@pytest.mark.parametrize("prefix", ["cloudEvents_", "cloudEvents:", "ce_"])
def test_the_prefixes_of_other_bindings_are_recognised(relay, prefix):
    sent = {"specversion": "1.0", "id": "e-1", "source": "/shop", "type": "paid"}
    sent |= {"time": datetime(2026, 1, 2, tzinfo=UTC), "datacontenttype": "text/plain"}
    event = relay(b"{}", headers={prefix + name: sent[name] for name in sent})

    assert event.get_attributes() == sent
