"""Figures and phrases that several subjects use."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from shardplan.text import shortened

_MOST_KEYS_NAMED = 3  # Further steps are only counted, so that a sentence stays short.
_LONGEST_KEY = 48  # A longer key is shortened in a sentence, for the same reason.


def show_number(value: float | None) -> str:
    """A number gets a decimal place only if it would read as less than 10."""
    if value is None:
        return "n/a"
    if value >= 9.95:
        return f"{value:,.0f}"
    return f"{value:.1f}"


def show_cost(cost: float | None) -> str | None:
    """None where no queue has a price, which leaves the column out."""
    return None if cost is None else f"{cost:,.2f}"


def some_of(keys: Sequence[str]) -> str:
    names = ", ".join(f"`{shortened(key, _LONGEST_KEY)}`" for key in keys[:_MOST_KEYS_NAMED])
    if len(keys) > _MOST_KEYS_NAMED:
        return f"{names} and {len(keys) - _MOST_KEYS_NAMED:,} more"
    return names


def before_to_after(before: str, after: str, arrow: str = "→") -> str:
    if before == after:
        return before
    return f"{before} {arrow} {after}"


class HasMinutes(Protocol):
    @property
    def gpu_minutes(self) -> float: ...

    @property
    def job_minutes(self) -> float: ...


class Minutes(NamedTuple):
    """What agents spend. Where there is no GPU, it is counted in job-minutes, and never in GPU-minutes."""

    value: float | None
    on_gpus: bool

    @classmethod
    def of(cls, spent: HasMinutes, on_gpus: bool) -> "Minutes":
        return cls(spent.gpu_minutes if on_gpus else spent.job_minutes, on_gpus)

    def __str__(self) -> str:
        return f"{show_number(self.value)} {self.noun}"

    @property
    def noun(self) -> str:
        return "GPU-minutes" if self.on_gpus else "job-minutes"

    @property
    def heading(self) -> str:
        return minutes_heading([self.on_gpus])

    def under(self, heading: str) -> str:
        """As a cell, which names its own kind of minute if the heading of its column does not."""
        if self.heading == heading or self.value is None:
            return show_number(self.value)
        return f"{show_number(self.value)} {self.heading}"


def minutes_heading(rows_on_gpus: Iterable[bool]) -> str:
    return "GPU-min" if any(rows_on_gpus) else "job-min"
