"""The names that `exec` splits, from globs or from a command's output.

Agents have other checkout paths and locales, so neither may reach a name, or anything else that jobs must agree on.
"""

import glob
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardplan.errors import InputError
from shardplan.model import file_of
from shardplan.run.processes import shell_for, unsharded_environment
from shardplan.runtime.collection import secret_values
from shardplan.runtime.plans import MANIFEST_FOLDER, digest_of

Listing = dict[str, str]
"""Each name, spelled the same on every agent, and the word that the runner gets for it. It is sorted by file."""

# Without pipefail, `go list ./... | grep -v x` would pass with a part of the list. Some old shells lack it.
_PIPEFAIL = "if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi\n"


@dataclass(frozen=True)
class Source:
    globs: Sequence[str]
    listers: Sequence[str]

    def __post_init__(self) -> None:
        if len(self.listers) + bool(self.globs) != 1:
            raise InputError("exec takes its names from --files or from one --list", hint="Pass one of the two.")

    def listing(self) -> Listing:
        words = _files_matching(self.globs) if self.globs else _lines_of(self.listers[0])
        prefixes = _relative_prefixes()
        listing: Listing = {}
        # A file's tests stay in the order in which they were listed, which is that of the unsharded run.
        for word in sorted(words, key=file_of):
            looks_like_an_option = word.startswith("-") and os.path.lexists(word)
            listing.setdefault(_name_of(word, prefixes), f"./{word}" if looks_like_an_option else word)
        return {name: listing[name] for name in sorted(listing, key=file_of)}

    def command(self, program: str) -> str:
        """Names an `exec` the same on every shard. The shell may have put a secret, or the job's id, in any argument.

        So the runner's are left out, and a digest stands for the command of `--list`.
        """
        words = ["shardplan", "exec"]
        for pattern in self.globs:
            words += ["--files", _same_on_every_agent(pattern)]
        for lister in self.listers:
            words += ["--list", digest_of({"list": [_same_on_every_agent(lister)]})]
        text = shlex.join([*words, "--", Path(program).name])
        folder = Path.cwd().relative_to(_job_root())
        return f"cd {shlex.quote(str(folder))} && {text}" if folder.parts else text


def manifest_folder() -> Path:
    return Path(os.environ.get("SHARDPLAN_MANIFEST_DIR") or _job_root() / MANIFEST_FOLDER)


def _files_matching(patterns: Sequence[str]) -> list[str]:
    manifests = manifest_folder().resolve()
    files: list[str] = []
    for pattern in patterns:
        # Path.glob takes no absolute pattern, and unlike a shell it matches hidden files.
        matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
        # Folders are left out, since a runner would run their files a second time.
        found = [path for path in matches if path.is_file() and path.parent.resolve() != manifests]
        if not found:
            raise InputError(f"{pattern!r} matches no file in {Path.cwd()}", place="--files", hint="Check the glob.")
        files += map(str, found)
    return files


def _lines_of(command: str) -> list[str]:
    shell = shell_for(_PIPEFAIL + command)
    done = subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=unsharded_environment())
    hint = "It must print one name a line, and exit 0."
    if done.returncode:
        message = f"the command failed with status {done.returncode}, so its list may not be whole"
        raise InputError(message, place="--list", hint=hint)
    if b"\0" in done.stdout:
        raise InputError("the command printed a NUL byte", place="--list", hint=hint)
    words = [os.fsdecode(line) for line in done.stdout.splitlines() if line.strip()]
    if not words:
        raise InputError("the command printed no name", place="--list", hint=hint)
    return words


def _name_of(word: str, prefixes: dict[str, str]) -> str:
    for prefix, relative in prefixes.items():
        if word.startswith(prefix):
            word = relative + word.removeprefix(prefix)
            break
    return _as_utf8(word.removeprefix("./") or ".")


def _same_on_every_agent(text: str) -> str:
    for secret in secret_values():
        text = text.replace(secret, "[REDACTED]")
    for prefix, relative in _relative_prefixes().items():
        if folder := re.escape(prefix.removesuffix("/")):
            text = re.sub(rf"(?<![\w./-]){folder}(?![\w.-])", relative.removesuffix("/") or ".", text)
    return _as_utf8(text)


def _as_utf8(text: str) -> str:
    return os.fsencode(text).decode("utf-8", errors="backslashreplace")


def _job_root() -> Path:
    """Where the job started. Outside Buildkite, or in a container with other paths, that is the current folder."""
    checkout = os.environ.get("BUILDKITE_BUILD_CHECKOUT_PATH")
    if checkout and Path.cwd().is_relative_to(Path(checkout).resolve()):
        return Path(checkout).resolve()
    return Path.cwd()


def _relative_prefixes() -> dict[str, str]:
    """The ways in which an absolute path into the checkout can begin, longest first, and what each is from here."""
    here = Path.cwd()
    prefixes = {}
    levels_up = len(here.relative_to(_job_root()).parts)
    for spelling in (here, Path(os.environ.get("PWD", here))):  # The shell's spelling keeps symlinks.
        for level, folder in enumerate([spelling, *spelling.parents][: levels_up + 1]):
            if folder.is_absolute() and folder.resolve() == (here / ("../" * level)).resolve():
                prefixes[os.path.join(folder, "")] = "../" * level  # noqa: PTH118
    return {prefix: prefixes[prefix] for prefix in sorted(prefixes, key=len, reverse=True)}
