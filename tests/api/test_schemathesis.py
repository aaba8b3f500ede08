"""Requests that schemathesis makes from the description, and its checks of the answers."""

import json
import os
import subprocess
from pathlib import Path

from calls import publish
from harness import http_get, wait_for

HERE = Path(__file__).parent

SETTINGS = """
publish: {exchanges: ["", amq.fanout]}
queues:
  pushed:
    declare: {bindings: [{exchange: amq.fanout}]}
    path: /failing
    brakeAfter: 0
    retry: {maxRetries: 0}
  failed: {declare: {}, path: /failing, retry: {maxRetries: 0}}
  ordered: {declare: {}, ordered: true, path: /failing}
  pulled: {declare: {}, pull: true, brakeAfter: 0}
"""


def test_no_answer_is_a_server_error_or_differs_from_the_description(start, tmp_path):
    with start(SETTINGS) as sidecar:
        publish(sidecar.url, "failed")
        publish(sidecar.url, "ordered")
        status = f"{sidecar.url}/v1/status"
        wait_for("a message to skip", lambda: "nextAttemptAt" in http_get(status))

        environment = os.environ | {
            "SIDECAR": sidecar.url,
            "SCHEMATHESIS_HOOKS": "hooks",
            "PYTHONPATH": os.pathsep.join(map(str, [HERE, HERE.parent])),
        }
        command = ["schemathesis", "--config-file", HERE / "schemathesis.toml", "run"]
        command += [f"{sidecar.url}/v1/openapi.json", "--url", sidecar.url]
        # A drain is for good, so it goes last.
        for choice in ["--exclude-operation-id", "--include-operation-id"]:
            subprocess.run(
                [*command, choice, "drain"],
                env=environment,
                cwd=tmp_path,
                check=True,
                timeout=150,
            )

        # The requests got past validation and took effect.
        queues = {
            queue["name"]: queue for queue in json.loads(http_get(status))["queues"]
        }
        assert queues["ordered"]["deadLettered"] >= 1
        assert queues["pushed"]["deadLettered"] > 10
        assert all(
            queues["pulled"][outcome] > 5
            for outcome in ["acked", "retried", "deadLettered"]
        )
