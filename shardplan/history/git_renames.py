"""Asks git what a path was called before. With no git, or no repository, nothing was renamed."""

import os
import subprocess
from collections import Counter
from functools import lru_cache
from pathlib import Path

# These bound the time that git can take. A rename further back has had builds since, which timed it anew.
_MOST_COMMITS = 500
_TIME_LIMIT_S = 10
_ONLY_RENAMES = ("-M", "--diff-filter=R", "--name-status", "--relative", "--no-ext-diff", "-z")
# A partial clone would otherwise download files in order to compare them.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}


class GitRenames:
    """Paths are relative to the working directory. A rename that is staged counts too."""

    def __init__(self) -> None:
        head = _git("rev-parse", "--verify", "--quiet", "HEAD").strip()
        self._previous: dict[str, str] = {}
        if head:
            self._previous = _committed(Path.cwd(), head) | _pairs(_git("diff", "--cached", *_ONLY_RENAMES))

    def former_names(self, file: str) -> list[str]:
        """The latest comes first."""
        names = [file]
        while names[-1] in self._previous and self._previous[names[-1]] not in names:
            names.append(self._previous[names[-1]])
        return names[1:]

    def former_folders(self, folder: str) -> list[str]:
        """The folders that its files came from under the same names. The one that gave the most comes first."""
        sources: Counter[str] = Counter()
        for file in self._previous:
            if file.startswith(folder + "/"):
                within = file.removeprefix(folder)
                sources.update(old.removesuffix(within) for old in self.former_names(file) if old.endswith(within))
        return [source for source, _ in sources.most_common()]


@lru_cache(maxsize=4)
def _committed(_folder: Path, head: bytes) -> dict[str, str]:
    """The folder only keeps one checkout's answer from another."""
    commits = _git("rev-list", "--reverse", f"--max-count={_MOST_COMMITS}", head.decode(), "--")
    return _pairs(_git("diff-tree", "--stdin", "-r", "--no-commit-id", *_ONLY_RENAMES, stdin=commits))


def _pairs(listing: bytes) -> dict[str, str]:
    """Each new path's old one. git lists a status, the old path and the new path."""
    fields = [os.fsdecode(field) for field in listing.split(b"\0")]
    return dict(zip(fields[2::3], fields[1::3], strict=False))


def _git(*arguments: str, stdin: bytes = b"") -> bytes:
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, env=os.environ | _OFFLINE, timeout=_TIME_LIMIT_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return b"" if done.returncode else done.stdout
