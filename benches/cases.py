"""What is measured, and the target for each figure."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contenders import AckOnly, Backstop, Contender, MqBridge
from report import CPU, IDLE_CPU, MEMORY, P99, PEAK, RATE, READY, Target
from rig import Rig
from trials import Drain, Footprint, Idle, Latency, Trial

BACKLOG = 50_000
PREFETCH = 100
CONCURRENCY = 50
POLICY = {"concurrency": CONCURRENCY, "prefetch": PREFETCH}
# The `mq-bridge-tuning` case compares this with the alternatives.
MQ_BRIDGE = MqBridge(
    workers=2, batch=25, calls_per_worker=25, threads=1, prefetch=PREFETCH
)


@dataclass(frozen=True)
class Row:
    name: str
    contender: Contender
    trial: Trial


@dataclass(frozen=True)
class Case:
    rows: Sequence[Row]
    targets: Sequence[Target] = ()


def main(rig: Rig) -> Case:
    drain = Drain(rig.scaled(BACKLOG))
    return Case(
        [
            Row("Ack-only", AckOnly(PREFETCH), drain),
            Row("Ack-only, 25 at once", AckOnly(PREFETCH, per_ack=25), drain),
            Row("mq-bridge", MQ_BRIDGE, drain),
            Row("Backstop", Backstop(POLICY), drain),
        ],
        [
            Target(RATE, "Backstop", ("at least", 1), over="mq-bridge"),
            Target(RATE, "Backstop", ("at least", 1.3), over="mq-bridge"),
            Target(CPU, "Backstop", ("at most", 0.9), over="mq-bridge"),
            Target(PEAK, "Backstop", ("at most", 20)),
            Target(RATE, "Backstop", None, over="Ack-only"),
            Target(RATE, "Backstop", None, over="Ack-only, 25 at once"),
        ],
    )


def defaults(rig: Rig) -> Case:
    messages = rig.scaled(BACKLOG // 2)
    return Case(
        [
            Row(f"Backstop, {kind}", Backstop({}), Drain(messages, queue_type=kind))
            for kind in ("classic", "quorum")
        ]
    )


def batch(rig: Rig) -> Case:
    drain = Drain(rig.scaled(BACKLOG), "/batches")
    as_written = {"batch": {"maxSize": 50}}
    rows, targets = [], []
    for label, backstop in (
        ("default prefetch", Backstop(as_written)),
        ("prefetch", Backstop({**as_written, "prefetch": PREFETCH})),
    ):
        prefetch = backstop.prefetch(rig)
        limit = Row(f"Ack-only, {label} {prefetch}", AckOnly(prefetch), drain)
        ours = Row(f"Backstop, {label} {prefetch}", backstop, drain)
        rows += [limit, ours]
        targets.append(Target(RATE, ours.name, ("at least", 0.8), over=limit.name))
    return Case(rows, targets)


def failures(rig: Rig) -> Case:
    messages, delay_ms = rig.scaled(BACKLOG * 3 // 5), 50
    backstop = Backstop({**POLICY, "retry": {"delays": [f"{delay_ms}ms"]}})
    flaky = Drain(messages, "/flaky", retry_seconds=delay_ms / 1000)
    clean = Row("All succeed", backstop, Drain(messages))
    failing = Row("One in ten fails once", backstop, flaky)
    target = Target(RATE, failing.name, ("at least", 0.6), over=clean.name)
    return Case([clean, failing], [target])


def latency(rig: Rig) -> Case:
    trial = Latency(rig.scaled(5000), rate=1000)
    direct = Row("Direct consumer", AckOnly(PREFETCH), trial)
    ours = Row("Backstop", Backstop(POLICY), trial)
    target = Target(P99, ours.name, ("at most", 1), minus=direct.name)
    return Case([direct, ours], [target])


def idle(rig: Rig) -> Case:
    return Case(
        [Row("Backstop", Backstop({}), Idle(12 * rig.scale))],
        [
            Target(MEMORY, "Backstop", ("at most", 14)),
            Target(IDLE_CPU, "Backstop", ("at most", 0.2)),
            Target(READY, "Backstop", ("at most", 0.5)),
        ],
    )


def tenfold(count: int, row: Callable[[int], Row]) -> Case:
    small, large = row(count), row(count * 10)
    return Case(
        [small, large],
        [
            Target(PEAK, large.name, ("at most", 1.1), over=small.name),
            Target(PEAK, large.name, None, minus=small.name),
        ],
    )


def backlog(rig: Rig) -> Case:
    return tenfold(
        rig.scaled(BACKLOG // 10),
        lambda count: Row(f"{count:,} queued", Backstop(POLICY), Footprint(count)),
    )


def waiting(rig: Rig) -> Case:
    backstop = Backstop({**POLICY, "retry": {"delays": ["1h"]}, "brakeAfter": 0})
    return tenfold(
        rig.scaled(1000),
        lambda count: Row(
            f"{count:,} waiting", backstop, Footprint(count, refuse=True)
        ),
    )


def queues(rig: Rig) -> Case:
    each = rig.scaled(100)
    few, half, many = rows = [
        Row(f"{count} queues", Backstop({}), Footprint(each * count, count))
        for count in (10, 55, 100)
    ]
    # Linear growth gives 2, and this allows the same tenth for noise as the flat cases.
    linear = Target(PEAK, many.name, ("at most", 2.2), over=half.name, minus=few.name)
    return Case(rows, [linear, Target(PEAK, many.name, None, over=few.name)])


def mq_bridge_tuning(rig: Rig) -> Case:
    """The ways to give mq-bridge 50 calls in flight, and then 50 workers with its defaults."""
    shapes = [(n, CONCURRENCY // n, CONCURRENCY // n) for n in (1, 2, 5, 10, 50)]
    return Case(
        [
            Row(
                f"Workers {workers}, batch {size}, threads {threads}",
                MqBridge(workers, size, calls, threads, PREFETCH),
                Drain(rig.scaled(BACKLOG)),
            )
            for workers, size, calls in [*shapes, (CONCURRENCY, 512, 20)]
            for threads in sorted({1, len(os.sched_getaffinity(0))})
        ]
    )


CASES: dict[str, Callable[[Rig], Case]] = {
    "main": main,
    "defaults": defaults,
    "batch": batch,
    "failures": failures,
    "latency": latency,
    "idle": idle,
    "backlog": backlog,
    "waiting": waiting,
    "queues": queues,
}
EXTRA_CASES: dict[str, Callable[[Rig], Case]] = {"mq-bridge-tuning": mq_bridge_tuning}
