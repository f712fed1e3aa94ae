"""What a section finds, and how that is shown."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

_HOLDS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}

Table = list[list[str]]
"""Rows of cells. The first row is the heading."""


@dataclass(frozen=True)
class Check:
    """A measurement beside its target. `form` is the format of both."""

    what: str
    value: float
    rule: Literal["at most", "at least", "under"]
    target: float
    form: str = "{:.2f}×"

    @property
    def met(self) -> bool:
        return bool(_HOLDS[self.rule](self.value, self.target))


@dataclass
class Report:
    checks: list[Check] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    """By the name of their markers in the page."""
    figures: dict[str, float] = field(default_factory=dict)
    """For the capacity guide."""
    bars: dict[str, dict[str, float]] = field(default_factory=dict)
    """For the chart: each panel's title, and each contender's seconds."""

    def extend(self, other: "Report") -> None:
        self.checks += other.checks
        self.tables |= other.tables
        self.figures |= other.figures
        self.bars |= other.bars


def micros(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}"


def check_table(checks: Sequence[Check]) -> Table:
    return [["What", "Measured", "Target", "Result"]] + [
        [
            c.what,
            c.form.format(c.value),
            f"{c.rule} {c.form.format(c.target)}",
            "met" if c.met else "**missed**",
        ]
        for c in checks
    ]


def markdown(table: Table) -> str:
    """Padded, so that it reads well in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    rows = [table[0], ["-" * width for width in widths], *table[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
