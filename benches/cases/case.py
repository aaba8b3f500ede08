"""What a case is, and the settings that most of them share."""

from collections.abc import Sequence
from dataclasses import dataclass

from contenders import BareRelay, Contender
from report import RATE, Target
from trials import Trial

BACKLOG = 50_000
# Enough for about a second of work.
SHORT_BACKLOG = 20_000
PREFETCH = 100
CONCURRENCY = 50
POLICY = {"concurrency": CONCURRENCY, "prefetch": PREFETCH}
BARE_RELAY = BareRelay(PREFETCH, CONCURRENCY)


@dataclass(frozen=True)
class Row:
    name: str
    contender: Contender
    trial: Trial


@dataclass(frozen=True)
class Case:
    rows: Sequence[Row]
    targets: Sequence[Target] = ()

    def __add__(self, other: "Case") -> "Case":
        """A row that both have is measured once."""
        rows = {row.name: row for row in (*self.rows, *other.rows)}
        return Case(list(rows.values()), [*self.targets, *other.targets])


def against(limit: Row, share: float | None, *rows: Row) -> Case:
    """Each of `rows` should reach this share of the limit's rate. With no share, the ratio is only shown."""
    targets = [
        Target(RATE, row.name, ("at least", share) if share else None, over=limit.name)
        for row in rows
    ]
    return Case([limit, *rows], targets)
