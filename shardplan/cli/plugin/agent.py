"""Calls `buildkite-agent`, and keeps the build's record of what has been uploaded."""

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


def was_uploaded(record_key: str) -> bool:
    try:
        # The agent warns of a key that has no value, which is the usual case here.
        return bool(_call("meta-data", "get", "--default", "", record_key, "--log-level=error").strip())
    except ServiceError:
        # Only a retry can have uploaded before.
        if os.environ.get("BUILDKITE_RETRY_COUNT", "0") != "0":
            raise
        return False


def record_upload(record_key: str, warnings: list[str]) -> None:
    try:
        _call("meta-data", "set", record_key, os.environ.get("BUILDKITE_JOB_ID") or "yes")
    except ServiceError as error:
        warnings.append(f"The upload could not be recorded, so do not retry this job: {error}")


def annotate(markdown: str, style: Style, topic: str) -> None:
    """A failure is only a warning, since the step has still done its work."""
    # An annotation replaces an earlier one with the same context, so each step and topic has its own.
    step = os.environ.get("BUILDKITE_STEP_ID") or os.environ.get("BUILDKITE_STEP_KEY", "")
    context = f"shardplan-{topic}-{step}"[:_LONGEST_CONTEXT].rstrip("-")
    try:
        _call("annotate", "--style", style, "--context", context, stdin=without_token(markdown))
    except ServiceError as error:
        warn(str(error))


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
    log = done.stderr.decode(errors="replace").strip().splitlines()
    for line in log:
        inform(line)
    if done.returncode:
        cause = " ".join(log[-_LOG_LINES_QUOTED:])[-_LOG_CHARACTERS_QUOTED:]
        hint = "If Buildkite did not answer, retry the job."
        raise ServiceError(f"exited with {done.returncode}: {cause}", place=place, hint=hint)
    return done.stdout.decode(errors="replace")
