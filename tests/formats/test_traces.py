"""The spans that Backstop exports, as OpenTelemetry's own protobuf definitions read them."""

import json
import os
import queue
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pika
import pytest
from harness import REPO, free_port, http_get, http_post, running, wait_for
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status

QUEUE = "orders"
TRACE, PRODUCER = "0af7651916cd43dd8448eb211c80319c", "00ad6b7169203331"
SAMPLED = {"traceparent": f"00-{TRACE}-{PRODUCER}-01", "tracestate": "shop=1"}
ONE_RETRY = {"retry": {"maxRetries": 1, "delays": ["100ms"]}}
EXAMPLE = re.search(
    r"```sh\n(.*?)\n```", (REPO / "docs/tracing.md").read_text(), re.DOTALL
)


@contextmanager
def serving(answer):
    """Yields the URL of a server whose `answer(request, body)` is a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, headers, reply = answer(self, body)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Stage:
    """The manual's example, between a collector and an app that answers as it is told."""

    def __init__(self, backstop, vhost, directory, stack):
        self.backstop, self.vhost = backstop, vhost
        self.directory, self.stack = directory, stack
        self.calls, self.exports, self.answers = [], [], queue.Queue()
        self.control = f"127.0.0.1:{free_port()}"
        vhost.declare(QUEUE)

    def app(self, request, body):
        self.calls.append((request.headers, body))
        return self.answers.get(timeout=30)

    def collector(self, request, body):
        assert request.path == "/v1/traces"
        assert request.headers["Content-Type"] == "application/x-protobuf"
        assert b"private" not in body
        self.exports.append(ExportTraceServiceRequest.FromString(body))
        return 200, {}, b""

    def answer(self, *statuses, headers=(), body=b"private answer"):
        for status in statuses:
            self.answers.put(
                (status, {"Backstop-Reason": "private"} | dict(headers), body)
            )

    def start(self, policy, **variables):
        app, collector = map(
            self.stack.enter_context, [serving(self.app), serving(self.collector)]
        )
        settings = {
            "broker": {"url": self.vhost.url},
            "app": {"url": app},
            "listen": {"metrics": "127.0.0.1:0", "control": self.control},
            "queues": {QUEUE: policy},
        }
        (self.directory / "backstop.yaml").write_text(json.dumps(settings))
        (self.directory / "backstop").symlink_to(self.backstop.resolve())
        command = ["bash", "-c", EXAMPLE[1].replace("http://127.0.0.1:4318", collector)]
        env = {"PATH": f"{self.directory}:{os.defpath}"}
        env |= {"OTEL_BSP_SCHEDULE_DELAY": "10"} | variables
        self.process = self.stack.enter_context(
            running(command, cwd=self.directory, env=env)
        )

    def wait_until_ready(self):
        status = f"http://{self.control}/v1/status"
        wait_for("ready", lambda: json.loads(http_get(status) or "{}").get("ready"))

    def ask(self, path, **fields):
        self.wait_until_ready()
        return http_post(f"http://{self.control}/v1/{path}", fields)

    def publish(self, exchange="", key=QUEUE, **properties):
        with self.vhost.channel() as channel:
            channel.confirm_delivery()
            if exchange:
                channel.queue_bind(QUEUE, exchange, key)
            properties = pika.BasicProperties(**properties)
            channel.basic_publish(exchange, key, b"private body", properties)

    def exported(self):
        return [
            span
            for export in self.exports
            for span in export.resource_spans[0].scope_spans[0].spans
        ]

    def stop_after(self, calls):
        """Every span of the process's life."""
        wait_for(f"{calls} calls", lambda: len(self.calls) >= calls)
        self.process.terminate()
        assert self.process.wait(timeout=30) == 0
        return self.exported()

    def parents(self):
        return [headers["traceparent"] for headers, _ in self.calls]


@pytest.fixture
def stage(backstop, vhost, tmp_path):
    with ExitStack() as stack:
        yield Stage(backstop, vhost, tmp_path, stack)


def attributes(owner):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value"))
        for pair in owner.attributes
    }


def column(spans, name):
    return [attributes(span).get(name) for span in spans]


def traceparent(span):
    return f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01"


def test_one_trace_across_a_retry(stage):
    began = time.time_ns()
    stage.start(ONE_RETRY, OTEL_RESOURCE_ATTRIBUTES="team=caf%C3%A9,service.name=outranked")
    stage.answer(503, 200)
    stage.publish(
        "amq.topic", "order.paid", headers=SAMPLED, message_id="m1", correlation_id="c1"
    )
    wait_for("two spans", lambda: len(stage.exported()) == 2)
    first, second = spans = stage.stop_after(calls=2)

    for span in spans:
        assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PRODUCER)
        assert (span.name, span.kind) == ("process orders", Span.SPAN_KIND_CONSUMER)
        assert span.trace_state == "shop=1"
        assert span.flags & SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
    assert first.span_id != second.span_id
    assert stage.parents() == [traceparent(span) for span in spans]
    assert [headers["tracestate"] for headers, _ in stage.calls] == ["shop=1"] * 2
    assert began < first.start_time_unix_nano < first.end_time_unix_nano
    assert first.end_time_unix_nano < second.start_time_unix_nano
    assert second.start_time_unix_nano < second.end_time_unix_nano < time.time_ns()

    both = {
        "messaging.system": "rabbitmq",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "amq.topic:order.paid:orders",
        "messaging.destination.template": "orders",
        "messaging.rabbitmq.destination.routing_key": "order.paid",
        "messaging.message.id": "m1",
        "messaging.message.conversation_id": "c1",
    }
    assert attributes(first) == both | {
        "backstop.retry_count": 0,
        "backstop.outcome": "retried",
        "error.type": "http-503",
    }
    assert attributes(second) == both | {
        "backstop.retry_count": 1,
        "backstop.outcome": "acked",
    }
    assert first.status.code == Status.STATUS_CODE_ERROR
    assert second.status.code == Status.STATUS_CODE_UNSET
    [source] = stage.exports[0].resource_spans
    assert attributes(source.resource) == {
        "service.name": "orders-backstop",
        "team": "café",
    }
    assert source.scope_spans[0].scope.name == "backstop"


@pytest.mark.parametrize(
    "headers", [{}, {"traceparent": f"00-{'0' * 32}-{PRODUCER}-01"}]
)
def test_a_message_with_no_valid_parent_has_one_trace_of_its_own(stage, headers):
    stage.start(ONE_RETRY)
    stage.answer(500, 500, 200)
    stage.publish(headers=headers)
    wait_for("two spans", lambda: len(stage.exported()) == 2)
    stage.publish(headers=headers)
    first, second, other = spans = stage.stop_after(calls=3)

    assert first.trace_id == second.trace_id != other.trace_id
    assert [span.parent_span_id for span in spans] == [b""] * 3
    assert stage.parents() == [traceparent(span) for span in spans]
    assert column(spans, "messaging.destination.name") == [QUEUE] * 3
    assert column(spans, "backstop.outcome") == ["retried", "dead_lettered", "acked"]
    assert column(spans, "backstop.dead_reason") == [None, "retries-exhausted", None]
    with stage.vhost.channel() as channel:
        _, dead, _ = channel.basic_get("orders.dlq")
    kept = {name: value for name, value in dead.headers.items() if name[:2] != "x-"}
    assert kept == headers


def test_an_unsampled_parent_is_followed(stage):
    stage.start({"concurrency": 1, "format": "json"})
    stage.answer(200, 200)
    stage.publish(headers={"traceparent": f"00-{'1' * 32}-{PRODUCER}-00"})
    stage.publish(headers=SAMPLED)
    [span] = stage.stop_after(calls=2)

    unsampled, sampled = stage.parents()
    assert re.fullmatch("00-1{32}-[0-9a-f]{16}-00", unsampled)
    assert sampled == traceparent(span)


def test_spans_that_wait_for_their_batch_are_exported_at_shutdown(stage):
    stage.start(
        {}, OTEL_BSP_SCHEDULE_DELAY="600000", OTEL_BSP_MAX_EXPORT_BATCH_SIZE="3"
    )
    stage.answer(200, 200, 200, 200)
    for _ in range(3):
        stage.publish()
    wait_for("a full batch", lambda: stage.exports)
    stage.publish()
    stage.stop_after(calls=4)

    scopes = [export.resource_spans[0].scope_spans[0] for export in stage.exports]
    assert [len(scope.spans) for scope in scopes] == [3, 1]


def test_a_span_lasts_through_its_lease(stage):
    stage.start({})
    stage.answer(202, headers={"Backstop-Lease": "60"})
    stage.publish(headers=SAMPLED)
    [(headers, _)] = wait_for("the call", lambda: stage.calls)
    status = f"http://{stage.control}/v1/status"
    wait_for("the lease", lambda: json.loads(http_get(status))["queues"][0]["leased"])
    leased = time.time_ns()
    stage.ask(f"leases/{headers['Backstop-Receipt']}/dead-letter", reason="private")
    [span] = stage.stop_after(calls=1)

    assert span.start_time_unix_nano < leased < span.end_time_unix_nano
    assert stage.parents() == [traceparent(span)]
    assert attributes(span)["error.type"] == "requested"
    assert attributes(span)["backstop.dead_reason"] == "rejected"


def test_each_pull_of_a_message_is_a_span(stage):
    stage.start({"pull": True} | ONE_RETRY)
    stage.publish(headers=SAMPLED)
    [expired] = stage.ask(f"queues/{QUEUE}/receive", lease=0.1)["messages"]
    [acked] = stage.ask(f"queues/{QUEUE}/receive")["messages"]
    stage.ask(f"leases/{acked['receipt']}/ack")
    spans = stage.stop_after(calls=0)

    assert [expired["traceparent"], acked["traceparent"]] == [*map(traceparent, spans)]
    assert (acked["tracestate"], acked["headers"]) == ("shop=1", SAMPLED)
    assert [span.parent_span_id.hex() for span in spans] == [PRODUCER] * 2
    assert column(spans, "error.type") == ["lease-expired", None]


def test_each_message_of_a_batch_has_its_own_span(stage):
    stage.publish(message_id="good", headers=SAMPLED)
    stage.publish(message_id="bad")
    results = [{"index": 0, "action": "ack"}, {"index": 1, "action": "dead-letter"}]
    stage.answer(200, body=json.dumps({"results": results}).encode())
    stage.start({"batch": {"maxSize": 2, "maxWait": "10s"}})
    good, bad = spans = stage.stop_after(calls=1)

    [(_, body)] = stage.calls
    assert [sent["traceparent"] for sent in json.loads(body)] == [
        *map(traceparent, spans)
    ]
    assert TRACE == good.trace_id.hex() != bad.trace_id.hex()
    assert column(spans, "messaging.message.id") == ["good", "bad"]
    assert column(spans, "backstop.outcome") == ["acked", "dead_lettered"]


def test_a_rejected_batch_is_no_attempt_for_its_messages(stage):
    stage.publish()
    stage.publish()
    stage.answer(422, 200, 200, body=b"")
    stage.start({"batch": {"maxSize": 2, "maxWait": "10s"}})
    spans = stage.stop_after(calls=3)

    assert column(spans, "backstop.outcome") == ["unbatched"] * 2 + ["acked"] * 2
    assert column(spans, "backstop.retry_count") == [0] * 4


def test_a_failed_broadcast_is_a_dropped_span(stage):
    stage.start({"broadcast": {"exchange": "amq.fanout"}})
    stage.wait_until_ready()
    stage.answer(500)
    stage.publish("amq.fanout")
    [span] = stage.stop_after(calls=1)

    assert attributes(span)["backstop.outcome"] == "dropped"
    assert attributes(span)["error.type"] == "http-500"


def test_a_message_that_does_not_fit_a_batch_has_no_span_for_it(stage):
    for _ in range(2):
        stage.answer(200, body=b"")
        stage.publish(headers={"padding": "x" * 3000})
    stage.start({"batch": {"maxSize": 2, "maxWait": "500ms", "maxBytes": "4KiB"}})

    assert column(stage.stop_after(calls=2), "backstop.outcome") == ["acked"] * 2


def test_with_export_off_a_pulled_message_has_the_producers_context(stage):
    stage.start({"pull": True}, OTEL_TRACES_EXPORTER="none")
    stage.publish(headers=SAMPLED)
    [pulled] = stage.ask(f"queues/{QUEUE}/receive")["messages"]
    stage.ask(f"leases/{pulled['receipt']}/ack")

    assert {name: pulled[name] for name in SAMPLED} == SAMPLED
    assert stage.stop_after(calls=0) == []
