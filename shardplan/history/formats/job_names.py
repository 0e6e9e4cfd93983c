"""Works out the step and the shard of jobs that a table lists by name alone."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardplan.history.formats.base import Context, TimingFile
from shardplan.model import Job, Step, key_from_label, without_shard_number
from shardplan.pipeline import mirror_in

# What a label's `%N`, `%N/%t` or `(%N/%t)` becomes at its end. A number alone in brackets is a part of the name.
_NUMBERED = re.compile(r"(?P<label>.*\S) (?:(?P<bare>\d{1,3})|\(?(?P<of_total>\d{1,3})/\d{1,3}\)?)")


class NamedJob(NamedTuple):
    name: str
    job: Job  # It has no step and no shard yet.
    pipeline: str = ""


class _Origin(NamedTuple):
    key: str
    number: int | None = None  # The shard's number in the job's name.


def placed_jobs(rows: Sequence[NamedJob], file: TimingFile, context: Context) -> list[Job]:
    """The jobs, each with its step and shard, but for those whose lane cannot be told."""
    origins = _origins({row.name for row in rows}, context.steps)
    first_numbers = _first_numbers(origins.values())
    placed = []
    for row in rows:
        key, number = origins[row.name]
        shard = None if number is None else number - first_numbers[key]
        placed.append(row._replace(job=replace(row.job, step=key, shard=shard)))
    jobs = _of_a_known_lane(placed)
    if left_out := len(placed) - len(jobs):
        context.warn(f"{file.name}: left out {left_out:,} of its jobs that name no queue, since lanes are never mixed")
    return _told_apart(_with_counts(jobs))


def _origins(names: set[str], steps: Sequence[Step]) -> dict[str, _Origin]:
    """A name's last number is a shard's if its step's label has one, or else if other names differ in it alone."""
    keys = _keys_by_label(steps)
    numbered_steps = {step.key for step in steps if step.label != without_shard_number(step.label)}
    as_shards = {name: _as_a_shard(name, keys) for name in names}
    numbers_seen = Counter(origin.key for origin in set(as_shards.values()) if origin.number is not None)
    known = set(keys.values())

    origins = {}
    for name, as_a_shard in as_shards.items():
        prefix, label = _prefix_and_label(name)
        whole = _Origin(_key(prefix, label, keys))
        may_be_a_shard = as_a_shard.key.removeprefix(prefix) in numbered_steps or numbers_seen[as_a_shard.key] > 1
        origins[name] = as_a_shard if may_be_a_shard and whole.key not in known else whole
    return origins


def _keys_by_label(steps: Sequence[Step]) -> dict[str, str]:
    """A mirror that has its step's label comes after that step, and so does not take the label from it."""
    keys: dict[str, str] = {}
    for step in steps:
        keys.setdefault(key_from_label(step.label), step.key)
    return keys


def _prefix_and_label(name: str) -> tuple[str, str]:
    name = unicodedata.normalize("NFKC", name)  # A name that was pasted from a page may have no-break spaces.
    return mirror_in(name) or ("", name)


def _key(prefix: str, label: str, keys: dict[str, str]) -> str:
    derived = key_from_label(label) or "unnamed"
    return prefix + keys.get(derived, derived)


def _as_a_shard(name: str, keys: dict[str, str]) -> _Origin:
    prefix, label = _prefix_and_label(name)
    numbered = _NUMBERED.fullmatch(label)
    if not numbered:
        return _Origin(_key(prefix, label, keys))
    return _Origin(_key(prefix, numbered["label"], keys), int(numbered["bare"] or numbered["of_total"]))


def _first_numbers(origins: Iterable[_Origin]) -> dict[str, int]:
    """Labels count shards from 1, unless some job has the number 0."""
    first: dict[str, int] = defaultdict(lambda: 1)
    for origin in origins:
        if origin.number == 0:
            first[origin.key] = 0
    return first


def _of_a_known_lane(rows: Sequence[NamedJob]) -> list[Job]:
    """A job with no queue would count for every lane. That is wrong once its step is seen in more than one place."""
    places: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for row in rows:
        places[row.job.step].add((row.pipeline, row.job.queue))
    return [row.job for row in rows if row.job.queue or len(places[row.job.step]) == 1]


def _with_counts(jobs: Sequence[Job]) -> list[Job]:
    """A build's count is its highest shard. A job with a number had company, even if the table lacks the others."""
    counts: dict[tuple[str, str, str], int] = defaultdict(lambda: 2)
    for job in jobs:
        if job.shard is not None:
            lane_in_build = (job.step, job.queue, job.build)
            counts[lane_in_build] = max(counts[lane_in_build], job.shard + 1)
    counted = []
    for job in jobs:
        if job.shard is not None:
            job = replace(job, shards=counts[job.step, job.queue, job.build])
        counted.append(job)
    return counted


def _told_apart(jobs: Sequence[Job]) -> list[Job]:
    """A retried job has a row for each attempt. Each gets an id, so that the store keeps them all."""
    attempts: Counter[object] = Counter()
    distinct = []
    for job in jobs:
        attempts[job.step, job.identity] += 1
        attempt = attempts[job.step, job.identity]
        distinct.append(job if attempt == 1 else replace(job, job=f"row-{attempt}"))
    return distinct
