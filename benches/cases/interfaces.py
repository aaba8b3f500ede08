"""Publishing, pulling, replies, traces, and the other ways to connect."""

from dataclasses import replace

from contenders import Backstop, Producers, Pullers
from rig import Rig
from stage import Shape
from trials import Drain, Fill

from cases.case import (
    BARE_RELAY,
    CONCURRENCY,
    POLICY,
    SHORT_BACKLOG,
    Case,
    Row,
    against,
)


def publish(rig: Rig) -> Case:
    case = Case([])
    for label, connections, messages in (
        ("1 connection", 1, 2000),
        ("50 connections", 50, 12_000),
    ):
        producers, fill = Producers(connections), Fill(rig.scaled(messages))
        ours = Row(f"Backstop, {label}", Backstop({}, producers), fill)
        case += against(Row(f"Direct, {label}", producers, fill), 0.85, ours)
    # The least work for the broker, which then confirms many at once.
    shared = Row("Direct, 50 on one channel", Producers(1, per_channel=50), fill)
    return case + against(shared, None, ours)


def pull(rig: Rig) -> Case:
    many, few = Drain(rig.scaled(SHORT_BACKLOG)), Drain(rig.scaled(6000))
    push = Row("Push, 50 at once", Backstop(POLICY), many)
    # A pull's prefetch follows the demand, so one at a time means a prefetch of 1.
    single = {"concurrency": 1, "prefetch": 1}
    each = Pullers(CONCURRENCY, 1, ack_each=True)
    return (
        against(
            push,
            0.6,
            Row(
                "Pull, 1 connection, 50 a request",
                Backstop(POLICY, Pullers(1, CONCURRENCY)),
                many,
            ),
            Row(
                "Pull, 50 connections, 1 a request",
                Backstop(POLICY, Pullers(CONCURRENCY, 1)),
                many,
            ),
        )
        + against(
            push,
            None,
            Row(
                "Pull, 50 connections, each ack a request", Backstop(POLICY, each), few
            ),
        )
        + against(
            Row("Push, 1 at once", Backstop(single), few),
            0.6,
            Row(
                "Pull, 1 connection, 1 a request", Backstop(single, Pullers(1, 1)), few
            ),
        )
    )


def transports(rig: Rig) -> Case:
    drain = Drain(rig.scaled(SHORT_BACKLOG))
    return against(
        Row("Plain", Backstop(POLICY), drain),
        0.8,
        Row("TLS to the broker", Backstop(POLICY, broker_tls=True), drain),
        Row("TLS to the app", Backstop(POLICY, app_scheme="https"), drain),
        Row("Unix socket", Backstop(POLICY, app_scheme="unix"), drain),
    )


def replies(rig: Rig) -> Case:
    """The app answers with 1 KiB."""
    messages, asking = rig.scaled(10_000), Shape(reply_to="replies")
    answered = Drain(messages, "/answer", shape=asking, output=("replies", "classic"))
    plain = Row(
        "No replies",
        Backstop(POLICY),
        Drain(rig.scaled(SHORT_BACKLOG), "/answer", shape=asking),
    )
    ours = Row("Replies", Backstop({**POLICY, "reply": True}), answered)
    bare = Row("Bare relay", replace(BARE_RELAY, copy_to="replies"), answered)
    return (
        against(plain, 0.8, ours)
        + against(plain, None, bare)
        + against(bare, None, ours)
    )


def traces(rig: Rig) -> Case:
    drain = Drain(rig.scaled(SHORT_BACKLOG))
    return against(
        Row("Off", Backstop(POLICY), drain),
        0.8,
        Row("Every span exported", Backstop(POLICY, traced=True), drain),
    )
