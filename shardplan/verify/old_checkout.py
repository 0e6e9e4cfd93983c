"""A scratch copy of as much of a commit as planning reads."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shardplan.dialects import side_files
from shardplan.errors import InputError
from shardplan.sharding.frozen_plan import FOLDER


@contextmanager
def old_checkout(ref: str, pipelines: Sequence[Path]) -> Iterator[None]:
    """Makes the copy the working directory for the length of the block. The real checkout is not touched."""
    here = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        _copy_commit(ref, pipelines, Path(scratch))
        os.chdir(scratch)
        try:
            yield
        finally:
            os.chdir(here)


def _copy_commit(ref: str, pipelines: Sequence[Path], folder: Path) -> None:
    commit = _git(ref, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    read_by_dialects = side_files()
    for path in _files_in(ref, commit):
        if path in pipelines or path.parent == FOLDER or path.name in read_by_dialects:
            content = _git(ref, "cat-file", "blob", f"{commit}:./{path}")
        elif path.suffix == ".py":
            content = b""  # Planning needs only the names of test files.
        else:
            continue
        copy = folder / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)


def _files_in(ref: str, commit: str) -> list[Path]:
    listing = _git(ref, "ls-tree", "-r", "-z", "--name-only", commit)
    paths = [Path(os.fsdecode(name)) for name in listing.split(b"\0") if name]
    # A crafted commit could name a path that leads out of the scratch folder.
    return [path for path in paths if ".." not in path.parts]


def _git(ref: str, *arguments: str) -> bytes:
    """`ref` is only for the message, which names the commit as the user did."""
    done = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().split("\n")[-1]
        message = f"git cannot read {ref!r} ({last_line})"
        raise InputError(message, place="--base", hint="Name a commit that is fetched.")
    return done.stdout
