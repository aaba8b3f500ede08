"""Messages of other shapes, and the formats in which the app gets them."""

from dataclasses import replace

from contenders import AckOnly, Backstop
from rig import Rig
from stage import Shape
from trials import Drain

from cases.case import BARE_RELAY, POLICY, PREFETCH, SHORT_BACKLOG, Case, Row, against

LARGE = Shape(256 * 1024)
AS_JSON = Backstop({**POLICY, "format": "json"})


def formats(rig: Rig) -> Case:
    drain = Drain(rig.scaled(SHORT_BACKLOG))
    raw = Row("Raw", Backstop(POLICY), drain)
    events = Row("CloudEvents", Backstop({**POLICY, "format": "cloudevents"}), drain)
    return against(raw, 0.9, events) + against(raw, None, Row("JSON", AS_JSON, drain))


def headers(rig: Rig) -> Case:
    drain = Drain(rig.scaled(15_000), shape=Shape(headers=20))
    limit = Row("Ack-only", AckOnly(PREFETCH), drain)
    ours = Row("Backstop", Backstop(POLICY), drain)
    bare = Row("Bare relay", BARE_RELAY, drain)
    return against(limit, 0.85, ours) + against(limit, None, bare)


def large(rig: Rig) -> Case:
    """A body of small records is the harder one for the JSON form, which escapes each quote."""
    drain = Drain(rig.scaled(1200), "/read", shape=LARGE)
    records = replace(drain, shape=replace(LARGE, records=True))
    raw = Row("Raw", Backstop(POLICY), drain)
    return against(Row("Ack-only", AckOnly(PREFETCH), drain), None, raw) + against(
        raw,
        0.8,
        Row("JSON, of one string", AS_JSON, drain),
        Row("JSON, of small records", AS_JSON, records),
    )
