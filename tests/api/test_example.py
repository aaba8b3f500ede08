"""examples/publish, as a reader would run it."""

import json
import subprocess
import sys

from harness import REPO

EXAMPLE = REPO / "examples/publish"


def test_the_example_publishes_and_reports_a_refusal(start, received):
    with start((EXAMPLE / "backstop.yaml").read_text()) as sidecar:

        def publish(key):
            command = [sys.executable, EXAMPLE / "publish.py", key, sidecar.url]
            return subprocess.run(command, capture_output=True, text=True, check=False)

        published = publish("order.paid")
        _, headers, body = received.get(timeout=30)
        assert headers["Backstop-Message-Id"] == published.stdout.strip()
        assert json.loads(body) == {"id": 7}

        refused = publish("refund")
        assert refused.returncode == 1
        assert "to no queue" in refused.stderr
