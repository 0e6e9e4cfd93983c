"""Keeps two runs that write the same pipeline files from losing each other's edits."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shardplan.errors import InputError

_TIMEOUT_S = 600


@contextmanager
def locked(pipelines: Sequence[Path]) -> Iterator[None]:
    """Hold this from before the files are read until they are saved. The locks are kept out of the checkout."""
    import filelock

    with ExitStack() as stack:
        # Every run takes its locks in the same order, so that no two wait for each other.
        for folder in sorted({path.resolve().parent for path in pipelines}):
            name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
            try:
                stack.enter_context(
                    filelock.FileLock(Path(tempfile.gettempdir(), f"shardplan-{name}.lock"), _TIMEOUT_S)
                )
            except OSError as error:
                hint = "Check that no other shardplan is stuck writing there."
                raise InputError(f"cannot be locked ({error})", place=folder, hint=hint) from error
        yield
