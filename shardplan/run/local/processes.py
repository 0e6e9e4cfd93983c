"""Finds and signals every process of one job, including those that left its session or lost their parent."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int  # It tells the process from a later one that gets the same id.


def running_processes() -> list[Process]:
    """It is empty where there is no Linux /proc."""
    processes = []
    for folder in _PROC.glob("[0-9]*"):
        with suppress(OSError, IndexError):
            # The program's name comes first, in parentheses, and may hold anything.
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] != b"Z":
                processes.append(Process(int(folder.name), int(fields[1]), int(fields[3]), int(fields[19])))
    return processes


class ProcessTree:
    """`leader` began a session of its own, and `mark` is a NAME=VALUE that only this job's environment has."""

    def __init__(self, leader: int, mark: str) -> None:
        self._leader = leader
        self._mark = os.fsencode(mark)
        self._started: dict[int, int] = {}  # Of each process that was the job's at the last look, by its id.
        self._unmarked: set[Process] = set()

    def follow(self, processes: list[Process]) -> list[int]:
        """Returns the job's processes. It remembers them, since one may later lose both its parent and the mark."""
        children = defaultdict(list)
        for process in processes:
            children[process.parent].append(process)
        waiting = [process for process in processes if self._is_known(process)]
        self._started = {}
        while waiting:
            process = waiting.pop()
            if process.pid not in self._started:
                self._started[process.pid] = process.started
                waiting += children[process.pid]
        return list(self._started)

    def send(self, number: int) -> bool:
        """Signals each process once, and returns whether any was reached. Signal 0 only looks."""
        processes = running_processes()
        targets = self.follow(processes) if processes else [-self._leader]
        reached = False
        for target in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)
                reached = True
        return reached

    def _is_known(self, process: Process) -> bool:
        if process.session == self._leader or self._started.get(process.pid) == process.started:
            return True
        if process in self._unmarked:
            return False
        with suppress(OSError):
            if self._mark in (_PROC / str(process.pid) / "environ").read_bytes().split(b"\0"):
                return True
        self._unmarked.add(process)
        return False
