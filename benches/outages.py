"""Runs Backstop against gunicorn in each kind of outage, and prints a table. See outages.sh."""

import math
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

from harness import (
    Broker,
    Vhost,
    free_port,
    path_from_env,
    running,
    running_sidecar,
    wait_for,
)


@dataclass(frozen=True)
class Outage:
    name: str
    struggle: str
    status: int = 500
    messages: int = 6000
    trouble_seconds: float = 20
    work_seconds: float = 0.01
    threads: int = 32
    has_default_policy: bool = False


OUTAGES = [
    Outage("503 past two calls", "capacity=2", 503, trouble_seconds=math.inf),
    Outage("500 past two calls", "capacity=2"),
    Outage("one worker", "none", messages=40, work_seconds=0.5, threads=1),
    Outage("half fail", "share=0.5"),
    Outage("nine in ten fail", "share=0.9"),
    Outage("all of 30 fail", "share=1", messages=30),
    Outage("all are rejected", "share=1", 422, has_default_policy=True),
    Outage("80 hang", "hang=80", messages=200, trouble_seconds=math.inf),
]


def run(outage: Outage, vhost: Vhost, directory: Path) -> str:
    with vhost.channel() as channel:
        channel.queue_declare("q", durable=True)
        for number in range(outage.messages):
            channel.basic_publish("", "q", str(number))
    address = f"127.0.0.1:{free_port()}"
    server = [sys.executable, "-m", "gunicorn", f"--bind={address}"]
    server += [f"--threads={outage.threads}", "--log-level=error", "outage_app:app"]
    environment = os.environ | {
        "STRUGGLE": outage.struggle,
        "STATUS": str(outage.status),
        "TROUBLE_SECONDS": str(outage.trouble_seconds),
        "WORK_SECONDS": str(outage.work_seconds),
    }
    policy = {"timeout": "2s", "retry": {"maxRetries": 3, "delays": ["1s"]}}
    settings = {
        "broker": {"url": vhost.url},
        "app": {"url": f"http://{address}"},
        "queues": {"q": {} if outage.has_default_policy else policy},
    }
    backstop = path_from_env("BACKSTOP_BIN")
    with (
        running(server, cwd=directory, env=environment) as gunicorn,
        running_sidecar(
            backstop, settings, directory, stdout=DEVNULL, stderr=DEVNULL
        ) as sidecar,
    ):

        def count(name: str) -> int:
            return int(sidecar.status()["queues"][0][name])

        def is_over() -> bool:
            return count("acked") + count("deadLettered") >= outage.messages

        try:
            wait_for("the end of every message", is_over, timeout=300)
        finally:
            # A kill would leave its worker behind.
            gunicorn.terminate()
            gunicorn.wait()
        dead = count("deadLettered")
    runs = [line.split() for line in (directory / "runs.log").read_text().splitlines()]
    accepted = [float(at) for at, status in runs if status == "200"]
    per_message = len(runs) / outage.messages
    return f"| {outage.name} | {dead} | {per_message:.2f} | {min(accepted):.1f} s | {max(accepted):.1f} s |"


def main() -> None:
    broker = Broker(path_from_env("BACKSTOP_TEST_BROKER"))
    print("| The app | Dead | Runs a message | First accepted | Last accepted |")
    print("|---|---|---|---|---|")
    for outage in OUTAGES:
        if all(word in outage.name for word in sys.argv[1:]):
            vhost = Vhost(broker)
            with tempfile.TemporaryDirectory() as directory:
                print(run(outage, vhost, Path(directory)), flush=True)
            vhost.delete()


if __name__ == "__main__":
    main()
