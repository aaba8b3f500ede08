"""The description itself, and its `webhooks` against what an app really receives."""

import json
import subprocess

import schemathesis
from calls import lease, publish
from harness import http_get, http_post
from jsonschema import Draft202012Validator

SETTINGS = """
publish: {exchanges: [""]}
queues:
  raw: {declare: {}, path: /failing, retry: {maxRetries: 1, delays: [10ms]}}
  json: {declare: {}, format: json}
  batch: {declare: {}, batch: {maxSize: 2}}
  pulled: {declare: {}, pull: true}
"""

# HTTP's own, and the message's.
UNLISTED = ("host", "content-type", "content-length", "user-agent", "backstop-header-")

TEXTS = ["correlationId", "replyTo", "type", "appId", "clusterId", "contentType"]
EVERYTHING = {
    "properties": dict.fromkeys(TEXTS, "a/b")
    | {"contentEncoding": "gzip:UTF-8", "userId": "guest", "expiration": "60000"}
    | {"priority": 1, "timestamp": 2},
    "headers": {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "a=1"}
    | {"large": "x" * 7000, "small": 1},
    "headerTypes": {"small": "uint8"},
}


def described(sidecar):
    return json.loads(http_get(f"{sidecar.url}/v1/openapi.json"))


def test_it_is_valid_openapi_and_the_command_prints_the_same(start, backstop):
    with start(SETTINGS) as sidecar:
        served = described(sidecar)
    schemathesis.openapi.from_dict(served).validate()
    assert json.loads(subprocess.check_output([backstop, "openapi"])) == served


def test_the_apps_requests_are_as_described(start, received):
    with start(SETTINGS) as sidecar:
        description = described(sidecar)

        def validate(value, schema):
            whole = schema | {"components": description["components"]}
            Draft202012Validator(whole).validate(value)

        def next_call(hook):
            _, headers, body = received.get(timeout=30)
            operation = description["webhooks"][hook]["post"]
            known = {
                header["name"].lower(): header for header in operation["parameters"]
            }
            assert all(name in headers for name in known if known[name]["required"])
            for name in map(str.lower, headers):
                if not name.startswith(UNLISTED):
                    schema, text = known[name]["schema"], headers[name]
                    validate(int(text) if schema["type"] == "integer" else text, schema)
            return body, operation["requestBody"]["content"]["application/json"][
                "schema"
            ]

        publish(sidecar.url, "raw", **EVERYTHING)
        assert [next_call("message")[0] for _attempt in range(2)] == [b"text"] * 2

        publish(sidecar.url, "json", **EVERYTHING, body=None, bodyBase64="/w==")
        body, schema = next_call("message")
        validate(json.loads(body), schema["anyOf"][0])

        publish(sidecar.url, "batch", **EVERYTHING)
        body, schema = next_call("batch")
        validate(json.loads(body), schema)


def test_a_pulled_message_can_be_published_as_it_is(start, received):
    with start(SETTINGS) as sidecar:
        publish(sidecar.url, "pulled", **EVERYTHING)
        pulled = lease(sidecar.url)
        http_post(f"{sidecar.url}/v1/publish", pulled | {"routingKey": "json"})
        again = json.loads(received.get(timeout=30)[2])
        for field in ["id", "properties", "headers", "headerTypes", "body"]:
            assert again[field] == pulled[field]
