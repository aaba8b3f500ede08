"""What is measured, and the target for each figure."""

from collections.abc import Callable

from rig import Rig

from cases import footprint, interfaces, messages, push
from cases.case import Case

CASES: dict[str, Callable[[Rig], Case]] = {
    "main": push.main,
    "brake": push.brake,
    "defaults": push.defaults,
    "ordered": push.ordered,
    "batch": push.batch,
    "failures": push.failures,
    "rejected": push.rejected,
    "latency": push.latency,
    "formats": messages.formats,
    "headers": messages.headers,
    "large": messages.large,
    "publish": interfaces.publish,
    "pull": interfaces.pull,
    "transports": interfaces.transports,
    "replies": interfaces.replies,
    "traces": interfaces.traces,
    "idle": footprint.idle,
    "backlog": footprint.backlog,
    "waiting": footprint.waiting,
    "queues": footprint.queues,
    "sizes": footprint.sizes,
    "counts": footprint.counts,
}
EXTRA_CASES: dict[str, Callable[[Rig], Case]] = {
    "mq-bridge-tuning": push.mq_bridge_tuning
}
