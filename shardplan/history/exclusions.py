"""Leaves builds out by number, branch or build environment."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from shardplan.config import exclusion_parts
from shardplan.model import Job

_NUMBER = re.compile(r"[0-9]{1,12}")
_SPAN = re.compile(rf"(?P<first>{_NUMBER.pattern})\.\.(?P<last>{_NUMBER.pattern})")


@dataclass(frozen=True)
class Exclusion:
    field: str  # One of build, branch and env.NAME.
    pattern: str  # A glob, or for builds a span such as 10..20.

    @classmethod
    def parse(cls, text: str) -> "Exclusion":
        return cls(*exclusion_parts(text))

    def covers(self, job: Job) -> bool:
        if self.field == "build" and (span := _SPAN.fullmatch(self.pattern)):
            if not _NUMBER.fullmatch(job.build):
                return False
            return int(span["first"]) <= int(job.build) <= int(span["last"])
        value = self._value_in(job)
        return value is not None and fnmatchcase(value, self.pattern)

    def _value_in(self, job: Job) -> str | None:
        if self.field == "build":
            return job.build
        if self.field == "branch":
            return job.branch
        return job.env.get(self.field.removeprefix("env."))


def without(jobs: Iterable[Job], exclusions: Sequence[Exclusion]) -> list[Job]:
    """Drops whole builds, because an imported report has no branch or environment to be judged by."""
    jobs = list(jobs)
    excluded: set[str] = set()
    for exclusion in exclusions:
        excluded.update(job.build for job in jobs if exclusion.covers(job))
    return [job for job in jobs if job.build not in excluded]
