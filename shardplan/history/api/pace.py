"""Keeps requests, from any thread, under both of Buildkite's rate limits."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

LONGEST_WAIT_S = 120.0  # Twice Buildkite's one-minute window. No reply can make us wait longer.
_LIMITS = ("RateLimit-", "RateLimit-User-")  # The header prefixes of the organization's limit and the user's.
_PAST_THE_RESET_S = 0.2  # So that the next request does not land just before the reset.
_SAME_WINDOW_WITHIN_S = 1.5  # Resets come in whole seconds, so replies in one window disagree by about one.
_UNTOLD_WAIT_S = 5.0  # After a 429 that does not say how long to wait.
_ANNOUNCED_WAIT_S = 2  # The user is told of a longer wait, which would look like a hang.
_POLL_S = 0.25  # How soon a waiting thread notices that we have stopped.


@dataclass
class _Window:
    left: float  # Requests.
    resets_at: float


class Pace:
    def __init__(self, on_wait: Callable[[float], None]) -> None:
        self._on_wait = on_wait
        self._changed = threading.Condition()
        self._windows: dict[str, _Window] = {}
        self._in_flight = 0
        self._announced_until = 0.0
        self.stopped = threading.Event()

    def before_request(self) -> None:
        with self._changed:
            while not self.stopped.is_set():
                now = time.monotonic()
                spent = [window for window in self._windows.values() if window.left < 1]
                wait = max((window.resets_at - now for window in spent), default=0.0)
                if wait > 0:
                    self._announce(wait, now)
                    self._changed.wait(min(wait, _POLL_S))
                elif self._in_flight and any(window.resets_at <= now for window in self._windows.values()):
                    # How much a new window allows is unknown, so one request goes ahead to find out.
                    self._changed.wait(_POLL_S)
                else:
                    break
            self._in_flight += 1
            for window in self._windows.values():
                window.left -= 1

    def after_request(self, headers: Mapping[str, str]) -> None:
        with self._changed:
            self._in_flight -= 1
            now = time.monotonic()
            self._windows = {name: window for name, window in self._windows.items() if window.resets_at > now}
            for name in _LIMITS:
                left = _number(headers.get(name + "Remaining"))
                reset = _number(headers.get(name + "Reset"))
                if left is not None and reset is not None:
                    self._update(name, _Window(left - self._in_flight, _time_after(reset)))
            self._changed.notify_all()

    def told_to_wait(self, headers: Mapping[str, str], reset_in_body: object) -> None:
        """Holds every request back after a 429."""
        told = [reset_in_body, headers.get("Retry-After")]
        for name in _LIMITS:
            if _number(headers.get(name + "Remaining")) == 0:
                told.append(headers.get(name + "Reset"))
        if all(value is None for value in told):
            told = [headers.get(name + "Reset") for name in _LIMITS]
        waits = [seconds for seconds in map(_number, told) if seconds is not None]
        with self._changed:
            self._windows["429"] = _Window(0, _time_after(max(waits, default=_UNTOLD_WAIT_S)))

    def _announce(self, wait: float, now: float) -> None:
        if wait > _ANNOUNCED_WAIT_S and now > self._announced_until:
            self._announced_until = now + wait
            self._on_wait(wait)

    def _update(self, name: str, window: _Window) -> None:
        known = self._windows.get(name)
        # Replies come in any order, so within one window the lowest count is the latest.
        if known and window.resets_at < known.resets_at + _SAME_WINDOW_WITHIN_S:
            window.left = min(window.left, known.left)
        self._windows[name] = window


def _time_after(wait: float) -> float:
    return time.monotonic() + min(wait, LONGEST_WAIT_S) + _PAST_THE_RESET_S


def _number(value: object) -> float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None
