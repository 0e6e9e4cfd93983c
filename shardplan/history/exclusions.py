"""Leaves builds out by number, branch or build environment."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from shardplan.config import exclusion_parts
from shardplan.model.job import Job


@dataclass(frozen=True)
class Exclusion:
    field: str  # build, branch or env.NAME
    pattern: str

    @classmethod
    def parse(cls, text: str) -> "Exclusion":
        return cls(*exclusion_parts(text))

    def covers(self, job: Job) -> bool:
        span = re.fullmatch(r"([0-9]{1,12})\.\.([0-9]{1,12})", self.pattern)
        if self.field == "build" and span:
            return bool(re.fullmatch(r"[0-9]{1,12}", job.build)) and int(span[1]) <= int(job.build) <= int(span[2])
        value = {"build": job.build, "branch": job.branch}.get(self.field, job.env.get(self.field[len("env.") :]))
        return value is not None and fnmatchcase(value, self.pattern)


def without(jobs: Iterable[Job], exclusions: Sequence[Exclusion]) -> list[Job]:
    """An imported report has no branch or environment, so it goes with the other records of its build."""
    jobs = list(jobs)
    builds = {job.build for job in jobs if any(rule.covers(job) for rule in exclusions)}
    return [job for job in jobs if job.build not in builds]
