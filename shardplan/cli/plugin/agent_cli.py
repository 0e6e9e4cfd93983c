"""Calls `buildkite-agent`."""

import os
import subprocess
from pathlib import Path
from typing import Literal

from shardplan.errors import ServiceError
from shardplan.text import inform, warn, without_token

Style = Literal["success", "info", "warning", "error"]

_LONGEST_CONTEXT = 100  # Buildkite's limit on the name of an annotation.
# The cause of a failure is at the end of the agent's log, so only that much of it is quoted.
_LOG_LINES_QUOTED = 3
_LOG_CHARACTERS_QUOTED = 1000


def upload_pipeline(text: str, *, interpolate: bool) -> None:
    arguments = ["pipeline", "upload"]
    if not interpolate:
        arguments.append("--no-interpolation")
    _call(*arguments, stdin=text)


def annotate(markdown: str, style: Style, topic: str) -> None:
    """A failure is only a warning, since the step has still done its work."""
    try:
        _call("annotate", "--style", style, "--context", _context(topic), stdin=without_token(markdown))
    except ServiceError as error:
        warn(str(error))


def _context(topic: str) -> str:
    """An annotation replaces an earlier one with the same context, so each step and topic has its own."""
    step = os.environ.get("BUILDKITE_STEP_ID") or os.environ.get("BUILDKITE_STEP_KEY", "")
    context = f"shardplan-{topic}-{step}"
    return context[:_LONGEST_CONTEXT].rstrip("-")


def get_meta_data(key: str) -> str:
    """The agent warns of a key that has no value, which is the usual case here."""
    return _call("meta-data", "get", "--default", "", key, "--log-level=error").strip()


def set_meta_data(key: str, value: str) -> None:
    _call("meta-data", "set", key, value)


def download_artifacts(pattern: str, folder: Path, *, with_retried_jobs: bool = False) -> None:
    """The agent fails if no artifact matches, but here that is not an error."""
    options = ["--include-retried-jobs"] if with_retried_jobs else []
    try:
        _call("artifact", "download", *options, pattern, str(folder))
    except ServiceError as error:
        if "no artifacts found" not in str(error).lower():
            raise


def upload_artifacts(pattern: str) -> None:
    _call("artifact", "upload", pattern)


def step_attribute(key: str, attribute: str) -> str:
    return _call("step", "get", attribute, f"--step={key}").strip()


def this_step() -> str:
    """As JSON."""
    return _call("step", "get", "--format=json")


def _call(*arguments: str, stdin: str = "") -> str:
    """Returns what the agent printed, and passes its log on."""
    place = f"buildkite-agent {arguments[0]}"
    try:
        done = subprocess.run(
            ["buildkite-agent", *arguments], input=stdin.encode(errors="replace"), capture_output=True
        )
    except OSError as error:
        message = f"cannot be run ({error.strerror})"
        raise ServiceError(message, place=place, hint="Put it on the job's PATH.") from error
    for line in done.stderr.decode(errors="replace").splitlines():
        inform(line)
    if done.returncode:
        message = f"exited with {done.returncode}: {_end_of_log(done.stderr)}"
        raise ServiceError(message, place=place, hint="If Buildkite did not answer, retry the job.")
    return done.stdout.decode(errors="replace")


def _end_of_log(log: bytes) -> str:
    lines = log.decode(errors="replace").strip().splitlines()
    return " ".join(lines[-_LOG_LINES_QUOTED:])[-_LOG_CHARACTERS_QUOTED:]
