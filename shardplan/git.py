"""Runs git in the working directory."""

import os
import subprocess

# A partial clone would otherwise download files, and a query would take the lock of the index.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}


class GitError(Exception):
    """git is missing, failed, or took too long. The text says which."""


def git(
    *arguments: str,
    stdin: bytes = b"",
    timeout_s: float | None = None,
    offline: bool = False,
    env: dict[str, str] | None = None,
) -> bytes:
    """What it prints. `env` is added to our own variables. Raises GitError."""
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    env = os.environ | (_OFFLINE if offline else {}) | (env or {})
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=env, timeout=timeout_s)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(str(error)) from error
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().split("\n")
        # Advice may follow the cause, as it does for a locked index.
        raise GitError(next((line for line in lines if line.startswith("fatal:")), lines[-1]))
    return done.stdout
