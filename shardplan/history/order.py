"""Which build came first."""

import re
from collections.abc import Iterable

from shardplan.model import UNNUMBERED, Job

_BUILD_NUMBER = re.compile(r"[0-9]+")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*")


def in_build_order(builds: Iterable[str]) -> list[str]:
    """Oldest first. Build numbers and ISO dates are sorted; any other name keeps the place where it was added."""
    ordered = list(dict.fromkeys(builds))
    for kind in (_BUILD_NUMBER, _ISO_DATE):
        places = [place for place, build in enumerate(ordered) if kind.fullmatch(build)]
        names = sorted((ordered[place] for place in places), key=_age)
        for place, name in zip(places, names, strict=True):
            ordered[place] = name
    return ordered


def builds_of(jobs: Iterable[Job]) -> list[str]:
    """Oldest first, for jobs from several steps' records.

    Nothing tells when an import with no step and no number ran. It goes first, so that it outweighs no real build.
    """
    return in_build_order(job.build for job in sorted(jobs, key=is_of_unknown_origin, reverse=True))


def is_of_unknown_origin(job: Job) -> bool:
    return not job.step and job.build.startswith(UNNUMBERED)


def build_positions(builds: Iterable[str]) -> dict[str, int]:
    """Each build's position in that order, from 0."""
    return {build: position for position, build in enumerate(in_build_order(builds))}


def _age(build: str) -> tuple[int, str]:
    """Numbers sort by length and then as text, because `int` refuses a very long one."""
    digits = len(build) if build.isdigit() else 0
    return digits, build
