"""Gives each step a key that no other step has."""

from collections import deque
from collections.abc import Iterable

from shardplan.errors import InputError


class Keys:
    def __init__(self, former: Iterable[str] = ()) -> None:
        """`former` are the keys to hand out again, in order, when an edited file is read back."""
        self._former = deque(former)
        self._places: dict[str, str] = {}
        self._reserved: set[str] = set()

    def reserve(self, explicit: Iterable[str]) -> None:
        """Keeps these keys from being derived, wherever their steps stand."""
        self._reserved.update(explicit)

    def claim(self, explicit: str, derived: str, place: str) -> str:
        """The step's own key, or else the derived one, numbered if it is taken."""
        if self._former:
            return self._former.popleft()
        if explicit in self._places:
            message = f"duplicate step key {explicit!r}, first used at {self._places[explicit]}"
            raise InputError(message, place=place, hint="Rename one, or name one pipeline at a time.")
        key = explicit or derived
        repeat = 1
        while not explicit and (key in self._places or key in self._reserved):
            repeat += 1
            key = f"{derived}-{repeat}"
        self._places[key] = place
        return key
