"""vLLM's timing endpoint. It is asked once for each key, with no credentials, and all under one deadline."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import requests

from shardplan import __version__
from shardplan.errors import InputError
from shardplan.files import MIB
from shardplan.history.api.client import BACK_OFF_S, Session, joined
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.formats.vllm_timings import ReplyReader, has_times
from shardplan.model import Job, JobName, Step
from shardplan.quantities import plural

DEADLINE_S = 60.0
MAX_REPLY_BYTES = 16 * MIB

_TESTS_OVER_MS = 600_000  # A file that takes longer comes with its tests' times, since a plan may part it.
_AT_ONCE = 16
_ATTEMPTS = 3
_MOST_REDIRECTS = 5
_CHUNK_BYTES = 64 * 1024
_KEYS_NAMED = 3

_NO_TIMES = "had no times"
_TOO_SLOW = "missed the deadline"
_MALFORMED = "gave a reply that is malformed, or another step's"


class _Failed(Exception):
    """Its text completes a sentence about the step."""


class _TryAgain(_Failed):
    pass


@dataclass
class Replies:
    jobs: list[Job] = field(default_factory=list)
    missed: dict[str, str] = field(default_factory=dict)  # Why a step has no job, by its key.

    @property
    def has_faults(self) -> bool:
        """It is no fault that the endpoint does not know a step."""
        return any(why != _NO_TIMES for why in self.missed.values())

    @property
    def summary(self) -> str:
        keys_by_cause = defaultdict(list)
        for key, why in self.missed.items():
            keys_by_cause[why].append(key)
        asked = plural(len(self.jobs) + len(self.missed), "step")
        parts = [f"The endpoint gave times for {len(self.jobs)} of {asked}"]
        for why, keys in keys_by_cause.items():
            more = ", ..." if len(keys) > _KEYS_NAMED else ""
            parts.append(f"{len(keys)} {why} ({', '.join(keys[:_KEYS_NAMED])}{more})")
        return "; ".join(parts) + "."


def endpoint_url(text: str) -> str:
    """Raises ValueError, which does not quote the text since that may hold a password."""
    try:
        if text.startswith(("https://", "http://")) and requests.Request("GET", text).prepare().url:
            return text
    except requests.RequestException:
        pass
    raise ValueError("must be an http or https URL")


def ask_endpoint(url: str, steps: Sequence[Step], deadline_s: float, warn: Callable[[str], None]) -> Replies:
    """Asks for those of the steps that have tests."""
    steps = [step for step in steps if step.tests]
    series_of = {step.generated_key or step.key: _series_of(step) for step in steps}
    answers = _Requests(url, deadline_s).answers([series for own in series_of.values() for series in own])
    reader = ReplyReader(Context(steps=steps, warn=warn))
    replies = Replies()
    for key, own in series_of.items():
        try:
            bodies = {name: body for series in own for name, body in _bodies_of(series, answers)}
            replies.jobs.append(_job_in(bodies, key, reader))
        except _Failed as failure:
            replies.missed[key] = str(failure)
    reader.warn_of_doubts()
    return replies


def _series_of(step: Step) -> list[list[str]]:
    """The keys that it may have run under: its own, and those of its named jobs at each count."""
    series = [[step.generated_key or step.key]]
    if step.style == "jobs" or step.head.jobs:
        most = max(step.count, step.head.settings.max_shards)
        series += [[JobName(step.key, shard, count).key for shard in range(count)] for count in range(1, most + 1)]
    return series


def _bodies_of(series: list[str], answers: Mapping[str, bytes | _Failed]) -> Iterator[tuple[str, bytes]]:
    """A fault in any reply costs the step all its times, since the rest would pass for the whole."""
    for key in series:
        answer = answers.get(key, _Failed(_TOO_SLOW))
        if isinstance(answer, bytes):
            yield key, answer
        elif str(answer) != _NO_TIMES:
            raise answer
        if key == series[0] and not _shows_a_run(answer):
            return


def _shows_a_run(answer: bytes | _Failed | None) -> bool:
    return isinstance(answer, bytes) and has_times(answer)


def _job_in(bodies: Mapping[str, bytes], key: str, reader: ReplyReader) -> Job:
    files = {name: TimingFile(Path(name), iter([body])) for name, body in bodies.items()}
    try:
        job = reader.read_together(files, key)
    except InputError as error:
        raise _Failed(_MALFORMED) from error
    if not job.runs:
        raise _Failed(_NO_TIMES)
    return job


class _Requests:
    """Each has a daemon thread, which is left behind at the deadline. No timeout would end a reply that trickles."""

    def __init__(self, url: str, deadline_s: float) -> None:
        self._url = url
        self._ends = time.monotonic() + deadline_s
        self._slots = threading.Semaphore(_AT_ONCE)
        self._answers: dict[str, bytes | _Failed] = {}

    @property
    def _left_s(self) -> float:
        return max(self._ends - time.monotonic(), 0)

    def answers(self, all_series: Sequence[list[str]]) -> dict[str, bytes | _Failed]:
        """Those that came in time."""
        threads = []
        for at, series in enumerate(all_series):
            # Slow replies may hold every slot. The other steps must still be asked in time.
            has_a_slot = self._slots.acquire(timeout=self._left_s / (2 * len(all_series) - at))
            threads.append(threading.Thread(target=self._ask_in_turn, args=(series, has_a_slot), daemon=True))
            threads[-1].start()
        for thread in threads:
            thread.join(self._left_s)
        return dict(self._answers)

    def _ask_in_turn(self, series: list[str], has_a_slot: bool) -> None:
        """Where the first job of a count never ran, neither did the others."""
        first, *others = series
        try:
            self._ask(first)
            for key in others if _shows_a_run(self._answers.get(first)) else ():
                self._ask(key)
        finally:
            if has_a_slot:
                self._slots.release()

    def _ask(self, key: str) -> None:
        for pause in (0, *BACK_OFF_S[: _ATTEMPTS - 1]):
            if pause >= self._left_s:
                return
            time.sleep(pause)
            self._answers[key] = self._attempt(key)
            if not isinstance(self._answers[key], _TryAgain):
                return

    def _attempt(self, key: str) -> bytes | _Failed:
        try:
            with Session() as session, self._open(session, key) as reply:
                return self._body_of(reply)
        except _Failed as failure:
            return failure
        except (OSError, ValueError):  # All of requests' errors are among these.
            return _TryAgain("could not be fetched" if self._left_s else _TOO_SLOW)

    def _open(self, session: Session, key: str) -> requests.Response:
        url = self._url
        query = {"stepKey": key, "testsOverMs": str(_TESTS_OVER_MS)}
        headers = {"Accept": "application/json", "User-Agent": f"shardplan/{__version__}"}
        for _ in range(_MOST_REDIRECTS):
            reply = session.get(url, params=query, headers=headers, stream=True, timeout=self._left_s)
            if not reply.is_redirect:
                break
            reply.close()
            url = joined(reply.url, reply.headers["Location"])
            query = {}
        return reply

    def _body_of(self, reply: requests.Response) -> bytes:
        status = reply.status_code
        if status == 404:
            raise _Failed(_NO_TIMES)
        if status >= 500 or status in (408, 429):
            raise _TryAgain(f"answered {status}")
        if status != 200:
            raise _Failed(f"answered {status}")
        body = bytearray()
        for chunk in reply.iter_content(_CHUNK_BYTES):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise _Failed(f"answered with over {MAX_REPLY_BYTES // MIB} MiB")
            if not self._left_s:
                raise _Failed(_TOO_SLOW)
        return bytes(body)
