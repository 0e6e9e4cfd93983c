"""One job, from waiting for its turn until its last process is gone."""

import math
import os
import shutil
import signal
import subprocess
import time
from typing import Literal

from shardplan.pipeline import LocalJob
from shardplan.run.local.build import JOB_ID
from shardplan.run.local.devices import Gpus, Slot
from shardplan.run.local.job_log import JobLog
from shardplan.run.local.processes import Process, ProcessTree

State = Literal["waiting", "running", "stopping", "passed", "failed", "stopped", "not_run"]

# The time that a process has to end by itself before it is killed. It is the Buildkite agent's default.
GRACE_S = 10.0
# What outlives the job's shell gets this long to end unasked. A `tee` may still be writing the last lines.
_LINGER_S = 1.0
# SIGKILL does not end a process that is stuck in a driver, so it is waited for only this long.
_KILL_WAIT_S = 5.0
_SIGNALLED = 128  # A shell reports death by signal N as this plus N.
# bash would go on to the next command if the one that was interrupted handled the signal and `-e` did not apply.
_ENDS_ON_A_SIGNAL = "trap 'exit 130' INT; trap 'exit 143' TERM; "
_ERROR_SIGN = "\N{POLICE CARS REVOLVING LIGHT}"


def shell_for(script: str) -> list[str]:
    return [shutil.which("bash") or "sh", "-e", "-c", script]


def as_a_shell_reports(returncode: int) -> int:
    return returncode if returncode >= 0 else _SIGNALLED - returncode


class RunningJob:
    def __init__(self, name: str, job: LocalJob, log: JobLog) -> None:
        self.name = name
        self.log = log
        self.state: State = "waiting"
        self.slot: Slot = ()
        self.exit_status: int | None = None
        self.left_processes = False  # Some outlived its shell.
        self.has_survivors = False  # Some outlived SIGKILL.
        self._job = job
        self._began: float | None = None
        self._ended: float | None = None
        self._clear_at = math.inf  # When to stop what its shell has left running.
        self._kill_at = math.inf
        self._was_stopped = False

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "stopping")

    @property
    def seconds(self) -> float | None:
        if self._began is None:
            return None
        return (self._ended or time.monotonic()) - self._began

    def start(self, gpus: Gpus, slot: Slot) -> None:
        env = gpus.confine(self._job.env, slot)
        output = self.log.open()
        try:
            # In a session of its own, the job gets a signal only from us, and so only once.
            self._shell = subprocess.Popen(
                shell_for(_ENDS_ON_A_SIGNAL + self._job.script),
                cwd=self._job.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        finally:
            os.close(output)
        self._tree = ProcessTree(self._shell.pid, f"{JOB_ID}={env[JOB_ID]}")
        self._began = time.monotonic()
        self.slot = slot
        self.state = "running"

    def follow(self, processes: list[Process]) -> None:
        self._tree.follow(processes)

    def stop(self, number: int) -> None:
        """Sends the signal to all its processes, and kills those that are still there after the grace period."""
        if self.state == "waiting":
            self.state = "not_run"
        if self.state == "running":
            self._was_stopped = True
            self._begin_stopping(number)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)
        self._kill_at = min(self._kill_at, time.monotonic())

    def poll(self) -> None:
        """The job stays active until its last process is gone, since that may hold the GPUs of the next job."""
        now = time.monotonic()
        if self.exit_status is None and self._shell.poll() is not None:
            self.exit_status = as_a_shell_reports(self._shell.returncode)
            self.state = "stopping"
            self._ended = now
            self._clear_at = now + _LINGER_S
        if self.state == "running":
            return
        if now >= self._clear_at:
            self._clear_at = math.inf
            # This also reaches what the shell started with `&`, which ignores SIGINT.
            self.left_processes = self._begin_stopping(signal.SIGTERM) and not self._was_stopped
        has_processes = self._tree.send(signal.SIGKILL if now >= self._kill_at else 0)
        self.has_survivors = has_processes and now > self._kill_at + _KILL_WAIT_S
        if self.has_survivors or (self.exit_status is not None and not has_processes):
            self._finish()

    def _begin_stopping(self, number: int) -> bool:
        self.state = "stopping"
        self._kill_at = min(self._kill_at, time.monotonic() + GRACE_S)
        return self._tree.send(number)

    def _finish(self) -> None:
        """The log ends as the agent ends one, so that `audit` and `import` can tell the state from it."""
        self._ended = self._ended or time.monotonic()
        if self._was_stopped:
            self.state = "stopped"
            self.log.close([f"{_ERROR_SIGN} Error: The command was interrupted by a signal"])
        elif self.exit_status:
            self.state = "failed"
            self.log.close([f"{_ERROR_SIGN} Error: The command exited with status {self.exit_status}"])
        else:
            self.state = "passed"
            self.log.close(["The command exited with status 0"])
