"""Messages that Backstop POSTs to the app: the modes, and failures."""

import os
from dataclasses import replace

from contenders import AckOnly, Backstop, BareRelay, CopyLoop, MqBridge
from report import CPU, P99, PEAK, RATE, Target
from rig import Rig
from trials import Drain, Latency

from cases.case import (
    BACKLOG,
    BARE_RELAY,
    CONCURRENCY,
    POLICY,
    PREFETCH,
    SHORT_BACKLOG,
    Case,
    Row,
    against,
)

# The `mq-bridge-tuning` case compares this with the alternatives.
MQ_BRIDGE = MqBridge(
    workers=2, batch=25, calls_per_worker=25, threads=1, prefetch=PREFETCH
)


def main(rig: Rig) -> Case:
    drain = Drain(rig.scaled(BACKLOG))
    return Case(
        [
            Row("Ack-only", AckOnly(PREFETCH), drain),
            Row("Ack-only, 25 at once", AckOnly(PREFETCH, per_ack=25), drain),
            Row("Bare relay", BARE_RELAY, drain),
            Row("Bare relay on hyper", replace(BARE_RELAY, hyper=True), drain),
            Row("mq-bridge", MQ_BRIDGE, drain),
            Row("Backstop", Backstop(POLICY), drain),
        ],
        [
            Target(RATE, "Backstop", ("at least", 1.5), over="mq-bridge"),
            Target(CPU, "Backstop", ("at most", 0.45), over="mq-bridge"),
            Target(RATE, "Bare relay", None, over="mq-bridge"),
            Target(CPU, "Bare relay", None, over="mq-bridge"),
            Target(RATE, "Bare relay on hyper", None, over="mq-bridge"),
            Target(CPU, "Bare relay on hyper", None, over="mq-bridge"),
            Target(PEAK, "Backstop", ("at most", 20)),
            Target(RATE, "Backstop", None, over="Ack-only"),
            Target(RATE, "Backstop", None, over="Ack-only, 25 at once"),
        ],
    )


def brake(rig: Rig) -> Case:
    """What flow control costs while the app is healthy."""
    drain = Drain(rig.scaled(BACKLOG))
    off = Row("With brakeAfter: 0", Backstop({**POLICY, "brakeAfter": 0}), drain)
    return against(off, 0.98, Row("As by default", Backstop(POLICY), drain))


def against_ack_only(
    policy: dict[str, object], prefetch: int, messages: dict[str, int]
) -> Case:
    """`messages` has a count for each type of queue."""
    case = Case([])
    for kind, count in messages.items():
        drain = Drain(count, queue_type=kind)
        limit = Row(f"Ack-only, prefetch {prefetch}, {kind}", AckOnly(prefetch), drain)
        case += against(limit, 0.85, Row(f"Backstop, {kind}", Backstop(policy), drain))
    return case


def defaults(rig: Rig) -> Case:
    messages = {"classic": rig.scaled(SHORT_BACKLOG), "quorum": rig.scaled(12_000)}
    return against_ack_only({}, Backstop({}).prefetch(rig), messages)


def ordered(rig: Rig) -> Case:
    messages = {"classic": rig.scaled(6000), "quorum": rig.scaled(3000)}
    case = against_ack_only({"ordered": True}, 1, messages)
    limit = case.rows[0]
    bare = Row("Bare relay, classic", BareRelay(1, 1), limit.trial)
    hyper = Row("Bare relay on hyper, classic", BareRelay(1, 1, hyper=True), bare.trial)
    return case + against(limit, None, bare, hyper)


def batch(rig: Rig) -> Case:
    drain = Drain(rig.scaled(BACKLOG * 3 // 5), "/batches")
    as_written = {"batch": {"maxSize": 50}}
    case = Case([])
    for label, backstop in (
        ("default prefetch", Backstop(as_written)),
        ("prefetch", Backstop({**as_written, "prefetch": PREFETCH})),
    ):
        prefetch = backstop.prefetch(rig)
        limit = Row(f"Ack-only, {label} {prefetch}", AckOnly(prefetch), drain)
        case += against(
            limit, 0.8, Row(f"Backstop, {label} {prefetch}", backstop, drain)
        )
    return case


def failures(rig: Rig) -> Case:
    messages, delay_ms = rig.scaled(BACKLOG * 3 // 5), 50
    backstop = Backstop({**POLICY, "retry": {"delays": [f"{delay_ms}ms"]}})
    flaky = Drain(messages, "/flaky", retry_seconds=delay_ms / 1000)
    clean = Row("All succeed", backstop, Drain(messages))
    failing = Row("One in ten fails once", backstop, flaky)
    bare = Row("Bare relay", replace(BARE_RELAY, retry_ms=delay_ms), flaky)
    return (
        against(clean, 0.7, failing)
        + against(clean, None, bare)
        + against(bare, None, failing)
    )


def rejected(rig: Rig) -> Case:
    messages, dlq = rig.scaled(8000), ("work0.dlq", "quorum")
    refused = Drain(messages, "/reject", output=dlq)
    loop = Row("Copy loop", CopyLoop(PREFETCH, dlq[0]), Drain(messages, output=dlq))
    bare = Row("Bare relay", replace(BARE_RELAY, copy_to=dlq[0]), refused)
    ours = Row("Backstop", Backstop({**POLICY, "brakeAfter": 0}), refused)
    return (
        against(loop, 0.85, ours)
        + against(loop, None, bare)
        + against(bare, None, ours)
    )


def latency(rig: Rig) -> Case:
    trial = Latency(rig.scaled(3000), rate=1000)
    direct = Row("Direct consumer", AckOnly(PREFETCH), trial)
    ours = Row("Backstop", Backstop(POLICY), trial)
    target = Target(P99, ours.name, ("at most", 1), minus=direct.name)
    return Case([direct, ours], [target])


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
