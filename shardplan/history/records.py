"""All the job records that a command was given, and which of them are a step's.

A history folder may not fit in memory, so a step's jobs are read when they are needed, and nothing holds on to them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

from shardplan.config import STORE_PATH
from shardplan.errors import InputError
from shardplan.history.builds import Exclusion, excluded_builds, tidied
from shardplan.history.folder import HistoryFolder, StoredStep, merged, require_steps, stored_steps
from shardplan.history.formats import Importer
from shardplan.history.job_files import MergeConflict
from shardplan.history.sizes import gpus_if_smaller
from shardplan.history.walls import setup_samples
from shardplan.model import MATRIX_TOKEN, Command, Job, Step, command_name, key_from_label

# Only this many of the newest builds are used, so that a long history does not slow planning.
# The forecast gives older ones next to no weight.
BUILDS_USED = 100
# These many steps stay in memory: a step, its mirror, and the records that name no step.
_STEPS_KEPT = 3
# Such as a100, h200, gb200, l4, mi300 or gfx1201, within the name of a device or a queue.
_GPU_MODEL = re.compile(r"(?<![a-z0-9])(g?[abh]\d{2,3}|l4|l40s?|t4|v100|mi\d{3}|gfx\d{2,3}[\da-f])(?![0-9])")

Record = Job | StoredStep  # A job from a file that was imported, or all of a step's jobs in a history folder.


@dataclass(frozen=True)
class Records:
    """The records that are a step's own, and come from its own queue or device."""

    name: str  # Of that queue or device.
    held: Sequence[Job] | Callable[..., list[Job]]  # The jobs, or a function that reads them.
    problem: str = ""  # Why the step's records cannot be used.
    has_conflict: bool = False  # The problem is a merge conflict in the step's own records.

    @property
    def jobs(self) -> Sequence[Job]:
        return self.held(outlines=False) if callable(self.held) else self.held

    @property
    def outlines(self) -> Sequence[Job]:
        """The jobs, for a reader that needs no test's time. They may lack those, and so cost far less to read."""
        return self.held(outlines=True) if callable(self.held) else self.held

    def setups(self, step: Step) -> list[float]:
        """The step's set-up samples in the builds that planning uses. No test's time is read for them."""
        jobs = tidied(self.outlines, newest=BUILDS_USED).jobs
        return setup_samples([job for job in jobs if not gpus_if_smaller(step, job)], step)


class History:
    def __init__(
        self,
        records: Iterable[Record],
        conflicts: dict[str, InputError] | None = None,
        *,
        exclusions: Sequence[Exclusion] = (),
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        """A later record of a job adds to an earlier one."""
        self.conflicts = {} if conflicts is None else conflicts  # By step. One is known once its step has been read.
        self._exclusions = exclusions
        self._held_out: set[str] = set()
        self._warn = warn
        self._records = list(records)
        self._by_step: dict[str, list[Record]] = defaultdict(list)
        for record in self._records:
            self._by_step[record.step].append(record)
        self._recent_jobs = lru_cache(_STEPS_KEPT)(partial(self._read_step, outlines=False))
        self._recent_outlines = lru_cache(_STEPS_KEPT)(partial(self._read_step, outlines=True))

    @cached_property
    def jobs(self) -> list[Job]:
        """Every job of every step. Prefer `records_of`, which holds only a few steps in memory."""
        jobs = self._read(self._records, outlines=False)
        left_out = self._held_out | excluded_builds(jobs, self._exclusions)
        return [job for job in jobs if job.build not in left_out]

    def jobs_of(self, key: str) -> list[Job]:
        return self._recent_jobs(key) if key in self._by_step else []

    def outlines_of(self, key: str) -> list[Job]:
        return self._recent_outlines(key) if key in self._by_step else []

    def jobs_in(self, keys: Collection[str]) -> list[Job]:
        """The jobs of the steps that the user named, or of all. Raises InputError for a step that has none to give."""
        if not keys:
            return self.jobs
        jobs = []
        for key in dict.fromkeys(keys):
            own = self.jobs_of(key)
            if key in self.conflicts:
                raise self.conflicts[key]
            if not own:
                require_steps([key], self.jobs)
            jobs += own
        return jobs

    def without(self, builds: Iterable[str]) -> "History":
        history = History(self._records, self.conflicts, exclusions=self._exclusions, warn=self._warn)
        history._held_out = self._held_out.union(builds)
        return history

    def records_of(self, step: Step) -> Records:
        """A record that names no step serves every step, and one that names no queue serves every queue."""
        keys = [*self._own_key(step), ""]
        queues: set[str] = set()
        for key in keys:
            queues.update(job.queue for job in self.outlines_of(key) if not gpus_if_smaller(step, job))
        recorded = sorted(queues - {""})
        named = step.settings.queue or step.scheduling.queue
        if "$" in named:
            named = ""  # It is known only at upload.
        wanted = named or step.scheduling.device
        if conflict := self.conflicts.get(keys[0]):
            return Records(wanted, [], conflict.with_hint().removesuffix("."), has_conflict=True)

        if MATRIX_TOKEN.search(named):
            own = {each.scheduling.queue for each in step.combinations}
            return Records(min(own) if len(own) == 1 else "", partial(self._jobs_on, step, own, keys))
        fitting = _fitting_queues(recorded, named, step.scheduling.device)
        if len(fitting) == 1:
            (queue,) = fitting
            return Records(queue, partial(self._jobs_on, step, [queue], keys))

        problem = ""
        if recorded:
            fault = "and the step names none of them" if fitting else f"not from {wanted}"
            problem = f"its history is from {', '.join(recorded)}, {fault}; set steps.{step.key}.queue to use one"
        return Records(wanted, partial(self._jobs_on, step, [], keys), problem)

    def tests_seen_in_logs(self, steps: Iterable[Step]) -> dict[str, list[str]]:
        """By step key, the text of each command that could not be read, but that a job's log shows to run tests."""
        found = {}
        for step in steps:
            candidates = _possible_tests(step)
            if not candidates:
                continue
            names: set[str] = set()
            for job in self.records_of(step).jobs:
                if job.step and job.source in ("log", "buildkite"):
                    names.update(command_name(run.command) for run in job.runs if run.tests or run.skipped)
            if seen := [command.text for command in candidates if command_name(command.text) in names]:
                found[step.key] = seen
        return found

    def _own_key(self, step: Step) -> list[str]:
        """The name that the step's records are under, if it has any."""
        names = [step.key, step.generated_key]
        if step is step.head:
            # A step that gained a key keeps what was recorded under its label.
            names += [step.label, key_from_label(step.label)]
        for name in names:
            if name and (self.outlines_of(name) or name in self.conflicts):
                return [name]
        return []

    def _jobs_on(self, step: Step, queues: Collection[str], keys: list[str], *, outlines: bool) -> list[Job]:
        read = self.outlines_of if outlines else self.jobs_of
        jobs = []
        for key in keys:
            jobs += read(key)
        return [job for job in jobs if not job.queue or job.queue in queues or gpus_if_smaller(step, job)]

    @cached_property
    def _left_out(self) -> set[str]:
        """One step's record of a build's branch or environment leaves that build out of every step."""
        builds = set(self._held_out)
        if self._exclusions:
            for records in self._by_step.values():
                builds |= excluded_builds(self._read(records, outlines=True), self._exclusions)
        return builds

    def _read_step(self, key: str, *, outlines: bool) -> list[Job]:
        jobs = self._read(self._by_step[key], outlines=outlines)
        return [job for job in jobs if job.build not in self._left_out]

    def _read(self, records: Iterable[Record], *, outlines: bool) -> list[Job]:
        jobs = []
        for record in records:
            if isinstance(record, Job):
                jobs.append(record)
                continue
            try:
                jobs += record.outlines() if outlines else record.jobs()
            except MergeConflict as conflict:
                if record.step not in self.conflicts:
                    self._warn(f"a step's history is left out, because {conflict.with_hint()}")
                self.conflicts[record.step] = conflict
        return merged(jobs)


def load_history(paths: Sequence[Path], importer: Importer, exclusions: Sequence[Exclusion] = ()) -> History:
    """Each path is a history folder, a part of one, or anything to import. With none, the default folder is read."""
    if not paths and HistoryFolder(STORE_PATH).exists():
        paths = [STORE_PATH]
    records: list[Record] = []
    for path in paths:
        _, own = read_path(path, importer)
        records += own
    return History(records, exclusions=exclusions, warn=importer.warn)


def read_path(path: Path, importer: Importer) -> tuple[str, Sequence[Record]]:
    """The one way in from a path. It gives the kind of thing that is there, and its records."""
    if steps := stored_steps(path):
        return "history", steps
    return importer.read(path)


def _fitting_queues(queues: list[str], named: str, device: str) -> list[str]:
    """The recorded queues that the step may run on."""
    if named:
        return [queue for queue in queues if queue == named]
    if device in queues:
        return [device]
    # A pipeline's generator maps a device to a queue by its own table, so we go by the GPU model in their names.
    models = _gpu_models(device)
    if not models:
        return queues
    same_model = [queue for queue in queues if _gpu_models(queue) & models]
    return same_model or [queue for queue in queues if not _gpu_models(queue)]


def _gpu_models(name: str) -> set[str]:
    return set(_GPU_MODEL.findall(name.lower()))


def _possible_tests(step: Step) -> list[Command]:
    """The unclear commands that a log could show to be tests."""
    # With no headers in the log, a session could be that of any command that does not name its own tests.
    opaque = [command for command in step.commands if command.role != "setup" and not command.calls]
    if not step.prints_headers and len(opaque) != 1:
        return []
    found = []
    for command in step.commands:
        effects = command.effects
        # What was read of it must show nothing that a guard would hide, and nothing that follows its tests.
        does_more = effects.changes_shell or effects.after_its_tests or effects.prepares or effects.writes_outside
        if command.role == "unclear" and effects.doubt and not does_more:
            found.append(command)
    return found
