"""Which of a matrix step's records speak for each of its combinations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from shardplan.history.records import Records
from shardplan.model import Job, Step, command_name


def as_written(step: Step, jobs: Iterable[Job]) -> list[Job]:
    """The jobs of all its combinations, with each command as the pipeline has it."""
    written = {}
    for command in step.commands:
        for _, filled in step.in_each_combination(command):
            written[command_name(filled.text)] = command.text
    return _respelled(jobs, written)


def records_by_combination(step: Step, records: Records) -> Iterator[tuple[Step, Records]]:
    """For each combination that some record tells from the others: by its name, its queue or its commands."""
    jobs = records.jobs if len(step.combinations) > 1 else ()
    unnamed = [job for job in jobs if not job.combination]
    for each in step.combinations:
        assert each.combination
        filled = {}
        for written, command in zip(step.commands, each.commands, strict=True):
            if written.text != command.text:
                filled[command_name(written.text)] = command.text
        queue = each.scheduling.queue if each.scheduling.queue != step.scheduling.queue else ""
        own = [job for job in jobs if job.combination == each.combination.name]
        loose = [job for job in unnamed if not queue or job.queue in ("", queue)]
        if own or _show_the_combination(loose, queue, filled):
            # A build's report may be of any combination, so it counts only where the build shows no more.
            builds = {job.build for job in own if job.runs}
            own += [job for job in loose if job.build not in builds]
            yield each, Records(queue or records.name, _respelled(own, filled))


def _show_the_combination(jobs: Sequence[Job], queue: str, filled: Mapping[str, str]) -> bool:
    names = set(map(command_name, filled.values()))
    if queue and any(job.queue == queue for job in jobs):
        return True
    return any(command_name(run.command) in names for job in jobs for run in job.runs)


def _respelled(jobs: Iterable[Job], texts: Mapping[str, str]) -> list[Job]:
    """A log shows a command with its values, and a manifest as it is written."""
    respelled = []
    for job in jobs:
        runs = [replace(run, command=texts.get(command_name(run.command), run.command)) for run in job.runs]
        respelled.append(replace(job, runs=runs))
    return respelled
