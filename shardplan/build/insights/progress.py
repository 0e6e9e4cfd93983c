"""How a caller is told of progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Track(Protocol):
    def __call__(self, items: Sequence[Item], description: str, /) -> Iterable[Item]:
        """Gives the items one by one, so that it knows how many are done."""


def quietly(items: Sequence[Item], description: str, /) -> Iterable[Item]:
    return items
