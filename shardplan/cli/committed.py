"""The timings as they are committed. What a job has fetched, imported or left behind may differ between agents."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from shardplan.cli.workspace import Workspace
from shardplan.config import STORE_PATH
from shardplan.errors import InputError
from shardplan.git import GitError, git
from shardplan.history import FOLDER_SUFFIX, SUFFIX
from shardplan.model import Job
from shardplan.text import warn


def committed_jobs(workspace: Workspace) -> list[Job]:
    """Where git has no commit to show, as in an image that holds a copy of the checkout, the files count as that."""
    try:
        answer = git("rev-parse", "--show-cdup", "--verify", "HEAD")
    except GitError:
        return workspace.jobs
    root = Path(os.fsdecode(answer.splitlines()[0])).resolve()

    with tempfile.TemporaryDirectory() as scratch:
        copies = []
        for path in workspace.timings or [STORE_PATH]:
            if copy := _committed_copy(path.resolve(), root, Path(scratch)):
                copies.append(copy)
            elif path.exists():
                warn(f"{path} is left out, since it is not committed and other jobs may not have the same")
            elif workspace.timings:
                raise InputError("is not in the commit", place=path, hint="Check --timings.")
        return replace(workspace, timings=tuple(copies)).jobs if copies else []


def _committed_copy(path: Path, root: Path, scratch: Path) -> Path | None:
    if root not in path.parents:
        return None
    inside = path.relative_to(root)
    # One step of the history is a file and a folder.
    wanted = [inside, inside.with_suffix(SUFFIX), inside.with_suffix(FOLDER_SUFFIX)]
    in_root = ["-C", str(root), "--literal-pathspecs"]
    # An index of its own leaves the checkout's as it is.
    index = {"GIT_INDEX_FILE": str(scratch / "index")}
    try:
        entries = git(*in_root, "ls-tree", "-r", "-z", "HEAD", "--", *map(str, wanted))
        git(*in_root, "update-index", "-z", "--index-info", stdin=entries, env=index)
        git(*in_root, "checkout-index", "--all", "--force", f"--prefix={scratch}/committed/", env=index)
    except GitError as error:
        message = f"git cannot read the committed timings ({error})"
        raise InputError(message, hint="Check out the commit again.") from error
    copy = scratch / "committed" / inside
    return copy if copy.exists() else None
