"""The commands that start each contender."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness import path_from_env
from processes import Command, Failure, output_of
from rig import Rig


@dataclass(frozen=True)
class Job:
    broker_url: str
    queues: list[str]
    messages: int
    body_bytes: int
    app_port: int
    app_tls_port: int
    app_path: str
    tally: Path
    probe_port: int
    control_port: int

    @property
    def app_url(self) -> str:
        return f"http://127.0.0.1:{self.app_port}"

    @property
    def progress(self) -> list[str]:
        """The options of a part of amqp_tool that counts its own work."""
        return [f"--tally={self.tally}", f"--expect={self.messages}"]


@dataclass(frozen=True)
class Pullers:
    """An app that pulls, and only acks."""

    connections: int
    per_request: int
    ack_each: bool = False

    def command(self, rig: Rig, job: Job) -> Command:
        return [
            rig.tool,
            "pull",
            f"--port={job.control_port}",
            f"--connections={self.connections}",
            f"--max={self.per_request}",
            *(["--ack-each"] if self.ack_each else []),
            *job.progress,
            *job.queues,
        ]


@dataclass(frozen=True)
class Producers:
    """Each waits for one confirm before it publishes again: from the broker, or as Backstop's client."""

    connections: int
    per_channel: int = 1
    kind = "direct"

    def command(self, rig: Rig, job: Job, through_backstop: bool = False) -> Command:
        direct = [f"--broker={job.broker_url}", f"--per-channel={self.per_channel}"]
        return [
            rig.tool,
            "produce",
            *([f"--port={job.control_port}"] if through_backstop else direct),
            f"--connections={self.connections}",
            f"--size={job.body_bytes}",
            *job.progress,
            *job.queues,
        ]


@dataclass(frozen=True)
class Backstop:
    policy: Mapping[str, object]
    # It calls the control port, in place of an app that is called.
    client: Pullers | Producers | None = None
    app_scheme: Literal["http", "https", "unix"] = "http"
    broker_tls: bool = False
    traced: bool = False
    kind = "backstop"

    def command(self, rig: Rig, job: Job) -> Command:
        settings: dict[str, object] = {
            "broker": self.broker(rig, job),
            "listen": {
                "metrics": f"127.0.0.1:{job.probe_port}",
                "control": f"127.0.0.1:{job.control_port}",
            },
        }
        if isinstance(self.client, Producers):
            settings["publish"] = {"exchanges": [""]}
        else:
            how = {"pull": True} if self.client else {"path": job.app_path}
            settings["queues"] = {q: {**how, **self.policy} for q in job.queues}
            settings["app"] = self.app(rig, job)
        file = rig.scratch / "backstop.json"
        file.write_text(json.dumps(settings))
        tracing = ["env", f"OTEL_EXPORTER_OTLP_ENDPOINT={job.app_url}"]
        return [
            *(tracing if self.traced else []),
            rig.backstop,
            "run",
            "--config",
            file,
        ]

    def client_command(self, rig: Rig, job: Job) -> Command | None:
        if isinstance(self.client, Producers):
            return self.client.command(rig, job, through_backstop=True)
        return self.client.command(rig, job) if self.client else None

    def app(self, rig: Rig, job: Job) -> dict[str, object]:
        if self.app_scheme == "https":
            tls = {"caFile": str(rig.scratch / "tls/ca.crt")}
            return {"url": f"https://127.0.0.1:{job.app_tls_port}", "tls": tls}
        if self.app_scheme == "unix":
            return {"url": f"unix://{rig.scratch}/app.sock"}
        return {"url": job.app_url}

    def broker(self, rig: Rig, job: Job) -> dict[str, object]:
        if not self.broker_tls:
            return {"url": job.broker_url}
        ports = rig.broker.env
        if "AMQPS_PORT" not in ports:
            raise Failure("the broker has no TLS; run tests/certs.sh DIR/tls first")
        url = job.broker_url.replace("amqp:", "amqps:")
        files = {"caFile": "ca.crt", "certFile": "client.crt", "keyFile": "client.key"}
        return {
            "url": url.replace(f":{ports['AMQP_PORT']}/", f":{ports['AMQPS_PORT']}/"),
            "tls": {key: str(rig.broker.tls / name) for key, name in files.items()},
        }

    def prefetch(self, rig: Rig) -> int:
        """Asks the binary, since the default depends on the rest of the policy."""
        file = rig.scratch / "plan.json"
        file.write_text(json.dumps({"queues": {"work": self.policy}}))
        plan = output_of([rig.backstop, "plan", "--format=json", "--config", file])
        return int(json.loads(plan)["queues"][0]["prefetch"])


@dataclass(frozen=True)
class AckOnly:
    prefetch: int
    per_ack: int = 1
    kind = "ack-only"

    def command(self, rig: Rig, job: Job) -> Command:
        return [
            rig.tool,
            "consume",
            f"--broker={job.broker_url}",
            f"--prefetch={self.prefetch}",
            f"--per-ack={self.per_ack}",
            *job.progress,
            *(["--timed"] if job.app_path == "/timed" else []),
            *job.queues,
        ]


@dataclass(frozen=True)
class CopyLoop:
    """Copies each message to another queue, and acks on the confirm. It calls no app."""

    prefetch: int
    target: str
    kind = "copy-loop"

    def command(self, rig: Rig, job: Job) -> Command:
        return [
            rig.tool,
            "copy",
            f"--broker={job.broker_url}",
            f"--prefetch={self.prefetch}",
            f"--to={self.target}",
            f"--tally={job.tally}",
            *job.queues,
        ]


@dataclass(frozen=True)
class BareRelay:
    """Gives the broker and the app their work, and does nothing else."""

    prefetch: int
    connections: int
    copy_to: str | None = None
    retry_ms: int | None = None
    hyper: bool = False
    kind = "bare-relay"

    def command(self, rig: Rig, job: Job) -> Command:
        return [
            rig.tool,
            "relay",
            f"--broker={job.broker_url}",
            f"--prefetch={self.prefetch}",
            f"--port={job.app_port}",
            f"--path={job.app_path}",
            f"--connections={self.connections}",
            *([f"--copy-to={self.copy_to}"] if self.copy_to else []),
            *([f"--retry-millis={self.retry_ms}"] if self.retry_ms else []),
            *(["--hyper"] if self.hyper else []),
            *job.queues,
        ]


@dataclass(frozen=True)
class MqBridge:
    """Each worker takes a batch of deliveries, POSTs them side by side, and then acks."""

    workers: int
    batch: int
    calls_per_worker: int
    threads: int
    prefetch: int
    kind = "mq-bridge"

    def command(self, rig: Rig, job: Job) -> Command:
        (queue,) = job.queues
        source = {
            "url": job.broker_url,
            "queue": queue,
            "prefetch_count": self.prefetch,
        }
        sink = {
            "url": job.app_url + job.app_path,
            "batch_concurrency": self.calls_per_worker,
        }
        route = {
            "concurrency": self.workers,
            "batch_size": self.batch,
            "input": {"amqp": source},
            "output": {"http": sink},
        }
        return [
            "env",
            f"PYTHONPATH={path_from_env('MQ_BRIDGE_DIR')}",
            f"TOKIO_WORKER_THREADS={self.threads}",
            sys.executable,
            Path(__file__).with_name("mq_bridge_route.py"),
            json.dumps(route),
        ]


Contender = Backstop | AckOnly | CopyLoop | BareRelay | Producers | MqBridge
