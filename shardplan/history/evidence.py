"""Gathers what a step's records say about the step as it is today."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from shardplan.history.agents import ALL_ALIKE, AgentSpread, spread_of
from shardplan.history.builds import Builds, tidied
from shardplan.history.combinations import as_written, records_by_combination
from shardplan.history.matching import Matcher
from shardplan.history.records import BUILDS_USED, Records
from shardplan.history.sizes import BySize, by_size, gpus_if_smaller
from shardplan.history.times import CommandTimes, PartTimes
from shardplan.history.walls import MeasuredBuild, measured_builds, setup_samples
from shardplan.model import MEDIANS, Command, Job, Step
from shardplan.quantities import plural

# About 100 MB. It holds a step and its mirror with 100 builds of 5,000 tests each, and all of most histories.
_MOST_TIMES_KEPT = 1_200_000
# A step and its mirror are planned together, so two steps are kept whatever their size.
_FEWEST_STEPS_KEPT = 2


@dataclass(frozen=True)
class Evidence:
    records: Records
    builds: list[str]  # Oldest first.
    measured: Sequence[MeasuredBuild] = ()  # One for each of `builds`.
    times: dict[Command, CommandTimes] = field(default_factory=dict)
    setup: list[float] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    agents: AgentSpread = ALL_ALIKE
    is_from_walls: bool = False  # Its one command was not timed, and has its jobs' walls as its times.
    has_medians: bool = False  # Some record sums up many builds.
    gone_s: Sequence[float] = ()  # The times of the commands and files that went after the latest build.
    sizes: BySize = field(default_factory=BySize)
    combinations: Mapping[Step, "Evidence"] = field(default_factory=dict)  # Of those that have records of their own.

    @property
    def has_times(self) -> bool:
        return any(times.whole for times in self.times.values())

    def queue_of(self, gpus: int) -> str:
        """The one that the jobs of that size ran on, or else the step's."""
        own = self.sizes.smaller.get(gpus)
        return own.queue if own and own.queue else self.records.name

    def waits_of(self, gpus: int) -> list[float]:
        """A full-size job's stand in until that size has its own."""
        own = self.sizes.smaller.get(gpus)
        return own.waits if own and own.waits else self.waits

    @property
    def notes(self) -> list[str]:
        """How skips and renames were read."""
        all_times = self.times.values()
        notes = []
        if count := sum(times.sometimes_skipped for times in all_times):
            notes.append(f"some builds skipped {plural(count, 'test')} that others ran; the plan is for a full run")
        if count := sum(times.always_skipped for times in all_times):
            skipped = plural(count, "test")
            notes.append(f"this step skips {skipped} that earlier records timed; those times are left out")

        renamed: dict[str, str] = {}
        for times in all_times:
            renamed.update(times.renamed)
        if renamed:
            old, new = min(renamed.items())
            note = f"`{new}` keeps the times from before it was renamed from `{old}`"
            if others := len(set(renamed.values())) - 1:
                note += f"; the same goes for {plural(others, 'other path')}"
            notes.append(note)
        return notes


def gather(step: Step, records: Records, *, as_they_ran: bool = False) -> Evidence:
    """Times are restated for one agent, unless `as_they_ran` is set."""
    builds = tidied(as_written(step, records.jobs) if step.combinations else records.jobs, newest=BUILDS_USED)
    full_size = [job for job in builds.jobs if not gpus_if_smaller(step, job)]
    has_sizes = bool(step.sizes) or len(full_size) < len(builds.jobs)
    agents = ALL_ALIKE if as_they_ran else spread_of(full_size)
    jobs = list(map(agents.on_the_base_agent, builds.jobs))
    if has_sizes:
        jobs = [replace(job, gpus=gpus_if_smaller(step, job) or None) for job in jobs]

    matcher = Matcher(step, Builds(builds.names, jobs))
    times = {command: matcher.times_of(command) for command in step.tests}
    _fill_in_startups(times.values())
    for own in times.values():
        own.sum_up()
    return Evidence(
        records,
        builds.names,
        measured=measured_builds(builds.jobs, step, with_jobs=False),
        times=times,
        # A smaller job's set-up stands in until a full-size one has its own.
        setup=setup_samples(full_size, step) or setup_samples(jobs, step),
        waits=[job.wait_s for job in full_size if job.wait_s is not None],
        sizes=by_size(step, builds) if has_sizes else BySize(),
        agents=agents,
        has_medians=any(job.source == MEDIANS for job in jobs),
        gone_s=matcher.gone_s(times.values()),
        combinations={
            each: gather(each, own, as_they_ran=as_they_ran) for each, own in records_by_combination(step, records)
        },
    )


def gather_walls(jobs: Sequence[Job]) -> Evidence:
    """The evidence of a step that has no command here. It has only what the jobs say of each build as a whole."""
    builds = tidied(jobs, newest=BUILDS_USED)
    queue = builds.jobs[-1].queue if builds.jobs else ""
    return Evidence(Records(queue, builds.jobs), builds.names, measured_builds(builds.jobs, with_jobs=False))


def _fill_in_startups(all_times: Collection[CommandTimes]) -> None:
    """A command whose tests are known, but whose start-up is not, takes the median of the step's other commands."""
    known = [times.startup_s for times in all_times if times.startups]
    if not known:
        return
    median_s = median(known)
    for times in all_times:
        if times.tests and not times.startups:
            times.startups.append(max(median_s, times.startup_s))


class Gathered(Mapping[Step, Evidence]):
    """The evidence of many steps, in bounded memory. A step's is gathered when it is first asked for.

    Each plan holds its step's evidence, and nearly all of that is the times of single tests and files. So those are
    kept only for the steps that were used last, and are gathered again if an earlier step's are asked for.
    """

    def __init__(
        self,
        records: Mapping[Step, Records],
        gather: Callable[[Step, Records], Evidence],
        *,
        keep_file_tables: bool = False,
    ) -> None:
        """File tables take 8 bytes a time. Keeping them spares a search for slowdowns from gathering again."""
        self.records = records
        self._gather = gather
        self._keep_file_tables = keep_file_tables
        self._evidence: dict[Step, Evidence] = {}
        self._kept: OrderedDict[Step, dict[Command, PartTimes]] = OrderedDict()  # The last to be used comes last.
        self._times_kept = 0

    def __iter__(self) -> Iterator[Step]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, step: Step) -> Evidence:
        if step not in self._evidence:
            evidence = self._gather_and_keep(step)
            for command, times in evidence.times.items():
                if times.tests:
                    times.held = partial(self._parts_of, step, command)
                    if self._keep_file_tables:
                        _ = times.file_table
            self._evidence[step] = evidence
        return self._evidence[step]

    def _parts_of(self, step: Step, command: Command) -> PartTimes:
        if step not in self._kept:
            self._gather_and_keep(step)
        self._kept.move_to_end(step)
        return self._kept[step][command]

    def _gather_and_keep(self, step: Step) -> Evidence:
        evidence = self._gather(step, self.records[step])
        self._kept[step] = {command: times.parts for command, times in evidence.times.items()}
        self._times_kept += _count_times(self._kept[step])
        while self._times_kept > _MOST_TIMES_KEPT and len(self._kept) > _FEWEST_STEPS_KEPT:
            _, oldest = self._kept.popitem(last=False)
            self._times_kept -= _count_times(oldest)
        return evidence


def _count_times(by_command: dict[Command, PartTimes]) -> int:
    count = 0
    for parts in by_command.values():
        count += sum(map(len, parts.tests.values()))
    return count
