"""Calls `buildkite-agent`."""

import os
import subprocess
from pathlib import Path
from typing import Literal

from shardplan.errors import ServiceError
from shardplan.report.output import warn, without_token

Style = Literal["success", "info", "warning", "error"]


def upload_pipeline(text: str, *, interpolate: bool) -> None:
    _call("pipeline", "upload", *([] if interpolate else ["--no-interpolation"]), stdin=text)


def annotate(markdown: str, style: Style, topic: str) -> None:
    """A step that does its work but cannot annotate has not failed."""
    context = f"shardplan-{topic}-{os.environ.get('BUILDKITE_STEP_ID') or os.environ.get('BUILDKITE_STEP_KEY', '')}"
    try:
        _call("annotate", "--style", style, "--context", context[:100].rstrip("-"), stdin=without_token(markdown))
    except ServiceError as error:
        warn(str(error))


def get_meta_data(key: str) -> str:
    return _call("meta-data", "get", "--default", "", key).strip()


def set_meta_data(key: str, value: str) -> None:
    _call("meta-data", "set", key, value)


def download_artifacts(pattern: str, folder: Path) -> None:
    """Finding none is no failure."""
    try:
        _call("artifact", "download", pattern, str(folder))
    except ServiceError as error:
        if "no artifacts found" not in str(error).lower():
            raise


def upload_artifacts(pattern: str) -> None:
    _call("artifact", "upload", pattern)


def _call(*arguments: str, stdin: str = "") -> str:
    name, hint = f"buildkite-agent {arguments[0]}", "Retry the job once Buildkite answers."
    try:
        done = subprocess.run(
            ["buildkite-agent", *arguments], input=stdin.encode(errors="replace"), capture_output=True
        )
    except OSError as error:
        raise ServiceError(f"cannot be run ({error.strerror})", place=name, hint="Put it on the job's PATH.") from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-3:])
        raise ServiceError(f"exited with {done.returncode}: {said[-1000:]}", place=name, hint=hint)
    return done.stdout.decode(errors="replace")
