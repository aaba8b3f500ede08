"""The ways to measure one turn of one contender."""

import math
import time
from dataclasses import dataclass

from contenders import Contender
from harness import Vhost
from processes import Failure, Process, cpu_seconds
from report import (
    APP_CPU,
    BATCH_SIZE,
    BROKER_CPU,
    CPU,
    IDLE_CPU,
    MEMORY,
    P50,
    P99,
    PEAK,
    RATE,
    READY,
    Figures,
)
from rig import Rig
from stage import USUAL, Shape, Stage

WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Reading:
    seconds: float
    cpu_seconds: Figures
    done: int


def reading_at(arrivals: float, stage: Stage, process: Process) -> Reading:
    stage.wait_for_arrivals(arrivals)
    others = [other for other in stage.processes if other is not process]
    cpu = {
        CPU: process.cpu_seconds(),
        BROKER_CPU: cpu_seconds(stage.rig.broker.pid),
        APP_CPU: sum(cpu_seconds(other.child.pid) for other in others),
    }
    # The first look at a process is slow, so the count may be stale.
    arrived = stage.tally.refresh()
    retried = stage.tally.refused if stage.job.app_path == "/flaky" else 0
    return Reading(time.monotonic(), cpu, arrived - retried)


def throughput(
    stage: Stage, contender: Contender, retries: int = 0, retry_seconds: float = 0
) -> Figures:
    """Runs the contender until all has arrived."""
    arrivals = stage.job.messages + retries
    # Retries could pile up behind fresh messages, so with them the clock runs to the end.
    timed_until = arrivals if retries else arrivals * (1 - WARM_UP_SHARE)
    with stage.contender(contender) as process:
        first = reading_at(arrivals * WARM_UP_SHARE, stage, process)
        last = reading_at(timed_until, stage, process)
        stage.wait_for_arrivals(arrivals)
        peak = process.mebibytes("VmHWM")
    timed = last.done - first.done
    seconds = last.seconds - first.seconds - retry_seconds
    if timed <= 0 or seconds <= 0:
        raise Failure("it was over too soon to time; raise --scale")
    costs = {
        metric: (spent - first.cpu_seconds[metric]) / timed * 1e6
        for metric, spent in last.cpu_seconds.items()
    }
    return {RATE: timed / seconds, **costs, PEAK: peak}


@dataclass(frozen=True)
class Drain:
    """The speed and cost of emptying a full queue."""

    messages: int
    app_path: str = "/accept"
    queue_type: str = "classic"
    retry_seconds: float = 0
    shape: Shape = USUAL
    # The name and type of a queue that must end with a copy of each message, or a reply to it.
    output: tuple[str, str] | None = None

    def run(self, rig: Rig, vhost: Vhost, contender: Contender) -> Figures:
        count = self.messages
        stage = Stage(rig, vhost, self.app_path, count, 1, self.queue_type, self.shape)
        outputs = dict([self.output] if self.output else [])
        retries = math.ceil(count / 10) if self.app_path == "/flaky" else 0
        rejected = count if self.app_path == "/reject" else 0
        stage.declare(outputs)
        stage.publish()
        with stage.app():
            figures = throughput(stage, contender, retries, self.retry_seconds)
        stage.audit(count - rejected, retries + rejected, dict.fromkeys(outputs, count))
        if self.app_path == "/batches" and contender.kind == "backstop":
            figures[BATCH_SIZE] = count / stage.tally.requests
        return figures


@dataclass(frozen=True)
class Fill:
    """The speed and cost of confirmed publishes to an empty queue."""

    messages: int
    queue_type: str = "classic"
    shape: Shape = USUAL

    def run(self, rig: Rig, vhost: Vhost, contender: Contender) -> Figures:
        stage = Stage(rig, vhost, "", self.messages, 1, self.queue_type, self.shape)
        figures = throughput(stage, contender)
        stage.audit(self.messages, kept=dict.fromkeys(stage.job.queues, self.messages))
        return figures


@dataclass(frozen=True)
class Footprint:
    """Peak memory, once every message was accepted or else waits for its retry."""

    messages: int
    queues: int = 1
    refuse: bool = False

    def run(self, rig: Rig, vhost: Vhost, contender: Contender) -> Figures:
        path = "/refuse" if self.refuse else "/accept"
        stage = Stage(rig, vhost, path, self.messages, self.queues)
        stage.publish()
        with stage.app(), stage.contender(contender) as process:
            stage.wait_for_arrivals(self.messages)
            peak = process.mebibytes("VmHWM")
        refused = self.messages if self.refuse else 0
        stage.audit(self.messages - refused, refused, {"work0.retry.1h": refused})
        return {PEAK: peak}


@dataclass(frozen=True)
class Latency:
    """The time from publish to arrival, under a steady load."""

    messages: int
    rate: int

    def run(self, rig: Rig, vhost: Vhost, contender: Contender) -> Figures:
        stage = Stage(rig, vhost, "/timed", self.messages)
        with stage.app(), stage.contender(contender):
            stage.wait_for_consumer()
            stage.publish(f"--rate={self.rate}")
            stage.wait_for_arrivals(self.messages)
        stage.audit(self.messages)
        warm_up = int(self.messages * WARM_UP_SHARE)
        ranked = sorted(stage.tally.latencies_ms()[warm_up:])
        return {
            P50: ranked[math.ceil(len(ranked) * 0.5) - 1],
            P99: ranked[math.ceil(len(ranked) * 0.99) - 1],
        }


@dataclass(frozen=True)
class Idle:
    """The time to ready, and the cost of waiting on an empty queue."""

    seconds: float

    def run(self, rig: Rig, vhost: Vhost, contender: Contender) -> Figures:
        stage = Stage(rig, vhost, "/accept", 0)
        with stage.app():
            # This start declares the queues.
            with stage.contender(contender):
                stage.wait_until_ready()
            launched = time.monotonic()
            with stage.contender(contender) as process:
                stage.wait_until_ready()
                ready = time.monotonic() - launched
                time.sleep(1)
                cpu_before, began = process.cpu_seconds(), time.monotonic()
                time.sleep(self.seconds)
                process.check_alive()
                cpu = process.cpu_seconds() - cpu_before
                share = cpu / (time.monotonic() - began)
                memory = process.mebibytes("VmRSS")
        stage.audit(0)
        return {MEMORY: memory, IDLE_CPU: share * 100, READY: ready}


Trial = Drain | Fill | Footprint | Latency | Idle
