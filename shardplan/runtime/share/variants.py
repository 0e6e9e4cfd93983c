"""Tells apart a script's sessions that select the same tests, as `DB=a pytest & DB=b pytest` do.

Their numbers cannot, since a retry may start them in the other order. A value that changes from one attempt to the
next costs only time: the retry runs that session's units again.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from ..job import Job, digest_of
from .memory import Memory

# Shells, make and container engines set these anew for each run.
_INCIDENTAL = ("_", "SHLVL", "PWD", "OLDPWD", "MAKEFLAGS", "MFLAGS", "HOSTNAME")
_FINGERPRINT_LENGTH = 6  # Enough to tell a job's variables apart, and too little to give away a secret.


def note_the_jobs_variables(memory: Memory, command_id: str) -> None:
    """Call it before the script starts."""
    with memory.locked():
        memory.set(f"variables/{command_id}", [_fingerprint(name) for name in os.environ])


def variant_of_session(memory: Memory, job: Job, arguments: Sequence[str]) -> str:
    """A digest of what the script chose for this session: its Python, its arguments and its variables."""
    with memory.locked():
        inherited = set(memory.get(f"variables/{job.command['id']}") or [])
    choices = [sys.executable, *map(str, arguments)]
    for name, value in sorted(os.environ.items()):
        if _fingerprint(name) not in inherited and not _is_incidental(name):
            choices.append(f"{name}={value}")
    # A retry's agent may have its checkout at another path.
    return digest_of([choice.replace(str(job.folder), "").replace(str(job.root), "") for choice in choices])


def _fingerprint(name: str) -> str:
    return digest_of([name, os.environ[name]])[:_FINGERPRINT_LENGTH]


def _is_incidental(name: str) -> bool:
    is_drawn_by_tox = name == "PYTHONHASHSEED" and "TOX_ENV_NAME" in os.environ
    return name in _INCIDENTAL or is_drawn_by_tox
