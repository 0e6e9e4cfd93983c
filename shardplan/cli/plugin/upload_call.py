"""Reads a call of `buildkite-agent pipeline upload` as the agent does, to find the pipeline that it would send."""

import os
import stat
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

# The flags whose value may be the next argument, which is then not the pipeline's file.
_TAKE_A_VALUE = frozenset(
    "log-level experiment profile agent-access-token endpoint job format git-diff-base changed-files-path jwks-file "
    "jwks-key-id signing-aws-kms-key signing-gcp-kms-key redacted-vars".split()
)
_DEFAULT_NAMES = ("buildkite", ".buildkite/pipeline", "buildkite/pipeline")
_DEFAULT_SUFFIXES = (".yml", ".yaml", ".json")
_TRUE = ("1", "t", "true")


@dataclass(frozen=True)
class UploadCall:
    flags: list[str]  # With their values.
    files: list[str]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "UploadCall":
        flags: list[str] = []
        files = []
        for argument in arguments:
            is_a_value = bool(flags) and _is_waiting_for_a_value(flags[-1])
            if is_a_value or argument.startswith("-"):
                flags.append(argument)
            else:
                files.append(argument)
        return cls(flags, files)

    @property
    def sends_nothing(self) -> bool:
        is_a_dry_run = self._is_on("dry-run", "BUILDKITE_PIPELINE_UPLOAD_DRY_RUN")
        return is_a_dry_run or "--help" in self.flags or "-h" in self.flags

    @property
    def interpolates(self) -> bool:
        return not self._is_on("no-interpolation", "BUILDKITE_PIPELINE_NO_INTERPOLATION")

    def read(self) -> bytes | None:
        """The pipeline, or None unless the call means exactly one that can be read."""
        if not self.files and _has_input():
            return sys.stdin.buffer.read()
        paths = list(map(Path, self.files)) or _default_files()
        try:
            return paths[0].read_bytes() if len(paths) == 1 else None
        except OSError:
            return None

    def _is_on(self, flag: str, variable: str) -> bool:
        value = os.environ.get(variable, "")
        for given in self.flags:
            name, _, stated = given.lstrip("-").partition("=")
            if name == flag:
                value = stated or "true"
        return value.lower() in _TRUE


def _is_waiting_for_a_value(flag: str) -> bool:
    return flag.startswith("-") and flag.lstrip("-") in _TAKE_A_VALUE


def _has_input() -> bool:
    """A terminal and /dev/null are character devices. A pipe and a file are not."""
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)


def _default_files() -> list[Path]:
    paths = [Path(name + suffix) for name, suffix in product(_DEFAULT_NAMES, _DEFAULT_SUFFIXES)]
    return [path for path in paths if path.is_file()]
