"""Edits files of the checkout for as long as a generator runs, and keeps git from seeing the edits.

A generator may choose its steps by `git diff`, and vLLM's runs every step of a file that differs. So the files are
marked `assume-unchanged`. If this job is killed, that mark does not keep the agent's next checkout from restoring them.
"""

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.pipeline import Rewrite


class NotRestored(InputError):
    """A file of the checkout still holds our edit."""


@contextmanager
def applied(rewrites: Sequence[Rewrite]) -> Iterator[None]:
    """Every file is edited, or none is. All are put back on the way out."""
    changed = [result for result in rewrites if result.changed]
    by_folder = defaultdict(list)
    for result in changed:
        path = result.before.path.resolve()
        by_folder[path.parent].append(path.name)
    with ExitStack() as undo:
        # Git is asked in each folder, since one may be in a submodule.
        for folder, names in by_folder.items():
            if clean := _clean_files(folder, names):
                _git(folder, "update-index", "--assume-unchanged", "--", *clean)
                undo.callback(_git, folder, "update-index", "--no-assume-unchanged", "--", *clean)
        for result in changed:
            undo.callback(_restore, result)
            write_atomically(result.before.path, result.after.text)
        yield


def _restore(result: Rewrite) -> None:
    path = result.before.path
    if path.is_file() and path.read_bytes() == result.before.text.encode():
        return
    try:
        write_atomically(path, result.before.text)
    except InputError as error:
        raise NotRestored(f"could not be put back: it {error.message}", place=path, hint=error.hint) from error


def _clean_files(folder: Path, names: Sequence[str]) -> list[str]:
    """Those that git tracks and finds unchanged. A change that was there before ours must stay in sight."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return []
    tracked = _git(folder, "ls-files", "-z", "--", *names).split("\0")
    modified = _git(folder, "ls-files", "-z", "--modified", "--", *names).split("\0")
    return [name for name in names if name in tracked and name not in modified]


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "--literal-pathspecs", *arguments], cwd=folder, capture_output=True)
    except OSError as error:
        raise InputError(f"git cannot be run ({error.strerror})", hint="Put it on the job's PATH.") from error
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise InputError(f"`git {arguments[0]}` failed ({cause})", place=folder)
    return os.fsdecode(done.stdout)
