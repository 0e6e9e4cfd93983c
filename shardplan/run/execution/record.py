"""The manifest that one `exec` leaves for `audit`."""

import json
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from shardplan.errors import InputError
from shardplan.files import file_name, write_atomically
from shardplan.model import command_id
from shardplan.run.execution.folders import job_root, manifest_folder, relative_prefixes
from shardplan.run.execution.parts import Parts
from shardplan.run.execution.shard import Shard
from shardplan.runtime.collection import secret_values
from shardplan.runtime.job import digest_of
from shardplan.runtime.manifest import log_lines
from shardplan.runtime.ownership import digested
from shardplan.runtime.plans import RUNTIME_FORMAT, identity_of
from shardplan.text import warn

_STEP_OUTSIDE_BUILDKITE = "exec"


def command_text(source: Sequence[str], program: str) -> str:
    """Names an `exec` the same on every shard. The shell may have put a secret, or the job's id, in any argument.

    So the runner's are left out, and a digest stands for the command of `--list`.
    """
    option, *values = map(_same_on_every_agent, source)
    if option == "--list":
        values = [identity_of({"list": values})]
    text = shlex.join(["shardplan", "exec", option, *values, "--", Path(program).name])
    folder = Path.cwd().relative_to(job_root())
    if folder.parts:
        return f"cd {shlex.quote(str(folder))} && {text}"
    return text


def _same_on_every_agent(word: str) -> str:
    for secret in secret_values():
        word = word.replace(secret, "[REDACTED]")
    for prefix, relative in relative_prefixes().items():
        folder = re.escape(prefix.removesuffix("/"))
        if folder:
            word = re.sub(rf"(?<![\w./-]){folder}(?![\w.-])", relative.removesuffix("/") or ".", word)
    return os.fsencode(word).decode("utf-8", errors="backslashreplace")


class Record:
    """Saves the manifest at once and after each change, so a job that is killed still shows what it owned."""

    def __init__(self, command: str, shard: Shard, parts: Parts) -> None:
        self._began = time.monotonic()
        self._manifest = {"shardplan_manifest": RUNTIME_FORMAT, "names": True, **_job_fields(shard)}
        self.path: Path | None = None
        nth = 1
        try:
            self.path, nth = _claim_file(self._manifest, command)
        except OSError as error:
            self._give_up_the_file(f"{manifest_folder()}: {error.strerror}")
        self._manifest |= _command_fields(command, nth) | _name_fields(parts, shard)
        self._save()

    def set_outcome(self, names: Iterable[str], outcome: str) -> None:
        """A runner gives one status for all its names, and no name's own time."""
        for name in names:
            self._manifest["tests"][digested(name)] = [outcome, None]
        self._save()

    def finish(self, status: int) -> None:
        self._manifest["exit_status"] = status
        self._manifest["seconds"] = round(time.monotonic() - self._began, 3)
        self._save()
        # Stdout may be piped into a report. The runner may also have left its last line open.
        sys.stderr.write("\n" + log_lines(self._manifest))
        sys.stderr.flush()

    def _save(self) -> None:
        if self.path is None:
            return
        try:
            write_atomically(self.path, json.dumps(self._manifest) + "\n")
        except InputError as error:
            self._give_up_the_file(str(error))

    def _give_up_the_file(self, why: str) -> None:
        self.path = None
        warn(f"{why}. The manifest is only in the log; set SHARDPLAN_MANIFEST_DIR to a folder that can be written")


def _job_fields(shard: Shard) -> dict[str, Any]:
    retry = os.environ.get("BUILDKITE_RETRY_COUNT", "")
    step = os.environ.get("BUILDKITE_STEP_KEY") or os.environ.get("BUILDKITE_STEP_ID") or _STEP_OUTSIDE_BUILDKITE
    return {
        "run": secrets.token_hex(16),
        "attempt": secrets.token_hex(5),
        "step": step,
        "build": os.environ.get("BUILDKITE_BUILD_NUMBER", ""),
        "job": os.environ.get("BUILDKITE_JOB_ID", ""),
        "retry": int(retry) if retry.isdecimal() else 0,
        "queue": os.environ.get("BUILDKITE_AGENT_META_DATA_QUEUE", ""),
        "shard": shard.number,
        "count": shard.total,
        "began": time.time(),
    }


def _claim_file(manifest: dict[str, Any], command: str) -> tuple[Path, int]:
    """A new file, and which of this job's commands with that text this is, from 1."""
    job = identity_of({field: manifest[field] for field in ("build", "job", "retry", "count")})
    folder = manifest_folder().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    nth = 1
    while True:
        path = folder / file_name(manifest["step"], f"-{manifest['shard']}-{command_id(command, nth)}-{job}.json")
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            nth += 1
        else:
            return path, nth


def _command_fields(command: str, nth: int) -> dict[str, Any]:
    identity = command_id(command, nth)
    return {
        "command": identity,
        "commands": [{"id": identity, "command": command, "nth": nth, "shards": "all"}],
        "session": 1,
        "session_key": f"{identity}-1",
        "folder": ".",
    }


def _name_fields(parts: Parts, shard: Shard) -> dict[str, Any]:
    names = sorted(chain.from_iterable(parts.shards))
    return {
        "plan": parts.digest,
        "collected": True,
        "collection_size": len(names),
        "collection_digest": digest_of(names),
        "tests": {digested(name): ["not run", None] for name in parts.shards[shard.number]},
        # As in a pytest session, it names the part of the shard before it, so that an audit can name what was lost.
        "left_tests": dict.fromkeys(map(digested, parts.shards[shard.number - 1]), 1) if shard.total > 1 else {},
    }
