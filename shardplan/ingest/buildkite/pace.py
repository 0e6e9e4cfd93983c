"""Keeps requests, from any thread, under both of Buildkite's rate limits."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

LONGEST_WAIT_S = 120.0
_LIMITS = ("RateLimit-", "RateLimit-User-")  # the organization's and the user's
_PAST_THE_RESET_S = 0.2


@dataclass
class _Window:
    left: float
    resets_at: float


class Pace:
    def __init__(self, on_wait: Callable[[float], None]) -> None:
        self._on_wait = on_wait
        self._changed = threading.Condition()
        self._windows: dict[str, _Window] = {}
        self._in_flight = 0
        self._announced = 0.0
        self.stopped = threading.Event()

    def before_request(self) -> None:
        with self._changed:
            while not self.stopped.is_set():
                now = time.monotonic()
                wait = max((w.resets_at - now for w in self._windows.values() if w.left < 1), default=0.0)
                # How much a new window allows is unknown, so one request goes ahead to find out.
                is_unknown = any(window.resets_at <= now for window in self._windows.values())
                if wait <= 0 and not (is_unknown and self._in_flight):
                    break
                if wait > 2 and now > self._announced:
                    self._announced = now + wait
                    self._on_wait(wait)
                self._changed.wait(min(wait, 0.25) if wait > 0 else 0.25)
            self._in_flight += 1
            for window in self._windows.values():
                window.left -= 1

    def after_request(self, headers: Mapping[str, str]) -> None:
        with self._changed:
            self._in_flight -= 1
            now = time.monotonic()
            self._windows = {name: window for name, window in self._windows.items() if window.resets_at > now}
            for name in _LIMITS:
                left, reset = _number(headers.get(name + "Remaining")), _number(headers.get(name + "Reset"))
                if left is not None and reset is not None:
                    known = self._windows.get(name)
                    resets_at = now + min(reset, LONGEST_WAIT_S) + _PAST_THE_RESET_S
                    is_same = known and resets_at < known.resets_at + 1.5
                    left = min(left - self._in_flight, known.left if known and is_same else math.inf)
                    self._windows[name] = _Window(left, resets_at)
            self._changed.notify_all()

    def told_to_wait(self, headers: Mapping[str, str], reset_in_body: object) -> None:
        """After a 429."""
        spent = [name for name in _LIMITS if _number(headers.get(name + "Remaining")) == 0]
        told = [reset_in_body, headers.get("Retry-After"), *(headers.get(name + "Reset") for name in spent)]
        told = told if any(value is not None for value in told) else [headers.get(name + "Reset") for name in _LIMITS]
        wait = max((seconds for seconds in map(_number, told) if seconds is not None), default=5.0)
        with self._changed:
            self._windows["429"] = _Window(0, time.monotonic() + min(wait, LONGEST_WAIT_S) + _PAST_THE_RESET_S)


def _number(value: object) -> float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None
