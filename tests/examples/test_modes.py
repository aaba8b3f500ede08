"""Each program in examples/modes, with the settings beside it."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from harness import REPO, Sidecar, free_port, running, wait_for

EXAMPLES = REPO / "examples" / "modes"


@pytest.fixture
def example(backstop, vhost):
    """Starts a program and its sidecar. Returns a function that waits for counts."""
    with ExitStack() as stack:

        def start(program, queue):
            port, sidecar = free_port(), Sidecar()
            app = stack.enter_context(
                running(
                    [sys.executable, EXAMPLES / program],
                    env={"PORT": str(port), "CONTROL": sidecar.control},
                    stdout=subprocess.PIPE,
                )
            )
            flags = {
                "--config": EXAMPLES / "backstop.yaml",
                "--queue": queue,
                "--broker": vhost.url,
                "--app": f"http://127.0.0.1:{port}",
                "--control": sidecar.control,
                "--metrics": sidecar.metrics,
            }
            args = [arg for flag in flags.items() for arg in flag]
            stack.enter_context(running([backstop, "run", *args]))

            def reaches(**fields):
                status = sidecar.status()
                return status and fields.items() <= status["queues"][0].items()

            def output_at(**counts):
                wait_for(f"the counts {counts}", lambda: reaches(**counts))
                app.kill()
                return app.stdout.read().decode()

            wait_for("the sidecar", lambda: reaches(state="consuming"))
            return output_at

        yield start


def test_lease(example, vhost):
    output_at = example("lease.py", "reports")
    vhost.publish("reports", "march")
    assert output_at(acked=1, leased=0) == "rendered march\n"


def test_pull(example, vhost):
    output_at = example("pull.py", "thumbnails")
    vhost.publish("thumbnails", "cat.png", "notes.txt")
    assert "shrank cat.png\n" in output_at(acked=1, deadLettered=1)


def test_batch(example, vhost):
    output_at = example("batch.py", "readings")
    vhost.publish("readings", "1.5", "n/a", "2.5")
    output = output_at(acked=2, deadLettered=1)
    assert "1.5" in output and "2.5" in output


def test_broadcast(example, vhost):
    replicas = [example("broadcast.py", "prices") for _ in range(2)]
    with vhost.channel() as channel:
        channel.basic_publish("amq.topic", "price.tea", "4.2")
    for output_at in replicas:
        assert output_at(acked=1) == "prices {'tea': 4.2}\n"
