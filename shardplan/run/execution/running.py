"""Runs the runner over this shard's names, and keeps its status."""

import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from shardplan.run.execution.listing import Listing
from shardplan.run.execution.record import Record
from shardplan.run.execution.runner_line import RunnerLine
from shardplan.run.execution.shard import unsharded_environment
from shardplan.text import inform, warn

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# These three are a shell's statuses. Death by signal N is the last plus N.
_CANNOT_RUN = 126
_NOT_FOUND = 127
_SIGNALLED = 128


class _Relay:
    """Passes signals on to the runner, so that it can clean up and choose its own status."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._runner: subprocess.Popen[bytes] | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        previous = {}
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # The runner inherits what `nohup` ignores.
                previous[number] = signal.signal(number, self._pass_on)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def run(self, arguments: list[str], stdout: int | None) -> int:
        """Returns the status as Popen gives it, which is negative for death by a signal."""
        self._runner = None
        # The runner stays in our process group, so that the agent's last SIGKILL reaches it too. It keeps
        # the descriptors that the step opened, such as those of `<(...)`.
        runner = subprocess.Popen(arguments, env=unsharded_environment(), stdout=stdout, close_fds=False)
        self._runner = runner
        if self.received:  # It came while the runner was starting.
            runner.send_signal(self.received)
        return runner.wait()

    def _pass_on(self, number: int, _frame: object) -> None:
        self.received = number
        if self._runner:
            self._runner.send_signal(number)


def run_part(line: RunnerLine, part: list[Listing], record: Record, stdout: int | None = None) -> int:
    """`part` has groups of names, which stay together. Returns the status of the first batch that failed, or 0."""
    relay = _Relay()
    with relay.listening():
        statuses = list(_run_batches(line, part, record, relay, stdout))
        first_failure = next((status for status in statuses if status), 0)
        record.finish(first_failure)
    return first_failure


def _run_batches(
    line: RunnerLine, part: list[Listing], record: Record, relay: _Relay, stdout: int | None
) -> Iterator[int]:
    """Yields each batch's status. A failure does not stop the later batches, but a signal to this process does."""
    batches = line.batches(part)
    if len(batches) > 1:
        inform(f"The names do not fit on one command line, so the runner runs {len(batches)} times.")
    for batch in batches:
        if relay.received:
            yield _SIGNALLED + relay.received
            return
        record.set_outcome(batch, "crashed")  # This stands if the job is killed.
        try:
            status = relay.run(line.with_words(batch.values()), stdout)
        except OSError as error:
            warn(f"{line.program}: cannot be run ({error.strerror}). Check the runner's line and PATH.", prefix="error")
            record.set_outcome(batch, "not run")
            yield _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
            return
        if status >= 0 and not relay.received:
            record.set_outcome(batch, "failed" if status else "passed")
        yield status if status >= 0 else _SIGNALLED - status
