"""Finds the names to split, from globs or from a command's output."""

import glob
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from shardplan.errors import InputError
from shardplan.model import file_of
from shardplan.run.execution.folders import manifest_folder, relative_prefixes
from shardplan.run.execution.shard import unsharded_environment

Listing = dict[str, str]
"""Each name, spelled the same on every agent, and the word that the runner gets for it. It is sorted by file."""

# Without pipefail, `go list ./... | grep -v x` would pass with a part of the list. Some old shells lack it.
_STRICT_SHELL = "set -e; if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi\n"


def match_files(patterns: Sequence[str]) -> Listing:
    manifests = manifest_folder().resolve()
    files = []
    for pattern in patterns:
        # Path.glob takes no absolute pattern, and unlike a shell it matches hidden files.
        matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
        # Folders are left out, since a runner would run their files a second time.
        found = [path for path in matches if path.is_file() and path.parent.resolve() != manifests]
        if not found:
            raise InputError(f"{pattern!r} matches no file in {Path.cwd()}", place="--files", hint="Check the glob.")
        files += [str(path) for path in found]
    return _listing(files)


def run_lister(command: str) -> Listing:
    shell = shutil.which("bash") or "/bin/sh"
    done = subprocess.run(
        [shell, "-c", _STRICT_SHELL + command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=unsharded_environment(),
    )
    hint = "It must print one name a line, and exit 0."
    if done.returncode:
        message = f"the command failed with status {done.returncode}, so its list may not be whole"
        raise InputError(message, place="--list", hint=hint)
    if b"\0" in done.stdout:
        raise InputError("the command printed a NUL byte", place="--list", hint=hint)
    words = [os.fsdecode(line) for line in done.stdout.splitlines() if line.strip()]
    if not words:
        raise InputError("the command printed no name", place="--list", hint=hint)
    return _listing(words)


def _listing(words: Iterable[str]) -> Listing:
    prefixes = relative_prefixes()
    listing: Listing = {}
    # A file's tests stay in the order in which they were listed, which is that of the unsharded run.
    for word in sorted(words, key=file_of):
        listing.setdefault(_name_of(word, prefixes), _unlike_an_option(word))
    return {name: listing[name] for name in sorted(listing, key=file_of)}


def _name_of(word: str, prefixes: dict[str, str]) -> str:
    for prefix, relative in prefixes.items():
        if word.startswith(prefix):
            word = relative + word.removeprefix(prefix)
            break
    # The bytes are read as UTF-8 whatever the agent's locale is.
    return os.fsencode(word.removeprefix("./") or ".").decode("utf-8", errors="backslashreplace")


def _unlike_an_option(word: str) -> str:
    if word.startswith("-") and os.path.lexists(word):
        return f"./{word}"
    return word
