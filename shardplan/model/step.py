"""A command step, in terms that are the same in every dialect."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from shardplan.model.command import CodeLine, Command, Conventions, Entry, Folder
from shardplan.model.matrix import Combination, Matrix
from shardplan.model.names import COUNT, INDEX, JobFault, JobName, RecordedGoal, Style

if TYPE_CHECKING:
    from shardplan.config import StepSettings


class Answer(NamedTuple):
    """An entry for one of a step's lists in the settings."""

    setting: str
    entry: str


@dataclass(frozen=True)
class Obstacle:
    """A doubt: something in a step that rules out planning or sharding it, until an answer or an edit settles it."""

    line: int
    why: str  # With the remedy, where that is an edit. `commands.worded` adds the rest.
    evidence: tuple[CodeLine, ...] = ()
    answers: tuple[Answer, ...] = ()  # Any one of them settles it.
    condition: str = ""  # When they are right, such as "If it does no harm".
    proposal: Answer | None = None  # The answer that the evidence speaks for.
    detail: str = ""  # A sentence that can wait until after the remedy.


@dataclass(frozen=True)
class Plugin:
    """A Buildkite plugin that a step uses."""

    name: str
    options: Mapping[str, Any]

    @property
    def short_name(self) -> str:
        """`docker` for `docker#v5`, and for its full URL."""
        repository = self.name.partition("#")[0].rstrip("/").rpartition("/")[2]
        return re.sub(r"(-buildkite-plugin)?(\.git)?$", "", repository)

    @property
    def is_container(self) -> bool:
        """A Kubernetes pod is none, since the agent runs within it, and gives the commands its whole environment."""
        return self.short_name == "docker" or (self.short_name == "docker-compose" and "run" in self.options)

    @property
    def passes_everything(self) -> bool:
        """Whether its container gets all the variables that Buildkite gives the job."""
        return str(self.options.get("propagate-environment")).lower() in ("true", "on", "1")

    @property
    def needs_tests(self) -> bool:
        """Whether it fails a job that has no test report."""
        return self.short_name == "test-collector"


@dataclass(frozen=True)
class FollowUp:
    """The step that was written to run once all of a sharded step's jobs have passed."""

    line: int
    copied: tuple[str, ...]  # The commands that set it up.
    commands: tuple[str, ...]  # Those that were moved out of the sharded step.
    plugins: tuple[str, ...]  # The names of the plugins that were.
    stale: str = ""  # What an edit of the pipeline has left it without.


@dataclass(frozen=True)
class Limits:
    """What a step's text rules out, as reading it showed. What its commands rule out is for `commands` to say."""

    ambiguous: Obstacle | None = None  # A field is given twice.
    unreadable: Obstacle | None = None
    unseen: Obstacle | None = None  # An image or a plugin decides what it runs.
    not_posix: Obstacle | None = None
    no_guards: Obstacle | None = None  # Its container would not run guards as they are meant.
    cannot_be_parallel: Obstacle | None = None
    drops_variables: Obstacle | None = None  # The dialect keeps the index and count from its jobs.
    no_follow_up: Obstacle | None = None


@dataclass(frozen=True)
class OriginalTimeout:
    """That of the step before it was sharded."""

    minutes: int | None
    default_minutes: int | None = None  # What a generator gave it, since it had none of its own.
    raised_to: int | None = None  # What shardplan has since made it, where that is longer.
    is_for_a_shard: bool = False  # It was set for the shards of the sharder that the step was taken over from.

    def is_below(self, minutes: int | None) -> bool:
        in_force = self.default_minutes or self.minutes
        return bool(minutes and in_force and in_force < minutes)

    def was_raised_by_hand(self, present: int | None) -> bool:
        return self.is_below(present) and present != self.raised_to


@dataclass(frozen=True)
class Scheduling:
    """Where and when a step's jobs run."""

    queue: str = ""
    device: str = ""
    group_key: str = ""
    waits_for: tuple[str, ...] = ()  # The keys of the steps and groups that it waits for.
    is_optional: bool = False  # A build runs it only when someone asks, or never.
    priority: int = 0
    concurrency: int | None = None
    concurrency_group: str = ""
    starts_in_order: bool = True


class Size(NamedTuple):
    """A job with fewer GPUs than its step."""

    fields: Mapping[str, Any]  # The step keys that ask for it.
    queue: str = ""  # This and the device are empty where they are the step's.
    device: str = ""


@dataclass(frozen=True, eq=False)
class Shard:
    """One job of a step, in whichever form the step is written: an index, a count, and what it runs."""

    name: JobName
    key: str  # That of the Buildkite step which makes the job.
    line: int
    entries: tuple[Entry, ...] = ()  # Its script, set-up included.
    env: Mapping[str, str] = field(default_factory=dict)  # What tells it its index, unless its script does.
    gpus: int = 0  # Set where it is smaller than its step.
    asks_for_its_size: bool = True  # False where its keys are not those that the settings now give that size.

    @property
    def commands(self) -> list[Command]:
        """Those that it runs when no shard takes another's work."""
        commands = [command for entry in self.entries for command in entry.commands]
        return [command for command in commands if not command.guard or self.name.shard in command.guard.shards]


@dataclass(frozen=True, eq=False)
class Step:
    """Steps compare by identity, so they are cheap keys."""

    key: str
    label: str
    settings: "StepSettings"
    dialect: str

    # Where it is written.
    path: Path
    line: int
    field_lines: Mapping[str, int]
    has_key: bool  # False means that `key` was derived from the label.
    generated_key: str = ""  # The key that a generator derives from its label, which must then stay as it is.

    # What it runs.
    limits: Limits = Limits()
    entries: tuple[Entry, ...] = ()
    folder: Folder = field(default_factory=Folder)
    env: Mapping[str, str] = field(default_factory=dict)  # With the pipeline's own.
    has_full_checkout: bool = True  # False where it tells the agent to skip that, or to make it sparse.
    plugins: tuple[Plugin, ...] = ()
    artifact_paths: tuple[str, ...] = ()
    conventions: Conventions = field(default_factory=Conventions)

    # How its commands reach the shell.
    joined: bool = False  # Some job runs them joined with ` && `.
    breaks_joining: tuple[int, ...] = ()  # The lines of the items that end in a newline, before another item.
    prints_headers: bool = False  # A generator prints a header before each.
    stops_at_failure: bool = True  # False where that depends on the build.

    # How it is sharded today.
    count: int = 1
    count_is_known: bool = True  # False where `parallelism` is not a whole number.
    jobs: tuple[Shard, ...] = ()  # Set where each shard is a Buildkite step of its own.
    job_faults: tuple[JobFault, ...] = ()
    timeout_minutes: int | None = None
    default_timeout_minutes: int | None = None  # What a generator gives it, since it has none of its own.
    original_timeout: OriginalTimeout | None = None  # None where that was not recorded.
    other_sharder: str = ""  # The name of the sharder that owns it.
    is_one_job_for_its_sharder: bool = False  # That sharder never splits a job of this kind.
    parts_files_over_s: float | None = None  # It agreed, by using that sharder, that longer files may be parted.
    follow_up: FollowUp | None = None

    # Where and when it runs.
    scheduling: Scheduling = Scheduling()
    stated_gpus: int | None = None
    sizes: Mapping[int, Size] = field(default_factory=dict)  # By GPUs, the smaller jobs that some unit may fit.
    may_fail_softly: bool = False  # Some failures, or all, leave the build green.

    # These are set for a matrix step alone.
    matrix: Matrix | None = None
    combinations: tuple["Step", ...] = ()  # The step once for each, with its values filled in.
    combination: Combination | None = None  # Set in each of those.

    # These are set for a mirror alone.
    parent: "Step | None" = None
    inherits_commands: bool = False
    inherits_count: bool = False

    @cached_property
    def commands(self) -> list[Command]:
        """In their author's order, even where sharing has changed it."""
        entries = sorted(self.entries, key=lambda entry: entry.position)
        return [command for entry in entries for command in entry.commands]

    @cached_property
    def tests(self) -> list[Command]:
        return [command for command in self.commands if command.role == "test"]

    @cached_property
    def tests_as_written(self) -> list[Command]:
        """In the order that a job meets them. For a shared step, that is today's order of claiming."""
        commands = [command for entry in self.entries for command in entry.commands]
        return [command for command in commands if command.role == "test"]

    @cached_property
    def stretches(self) -> list[list[Command]]:
        """The runs of tests with no other command between them."""
        runs = groupby(self.commands, key=lambda command: command.role)
        return [list(run) for role, run in runs if role == "test"]

    @property
    def containers(self) -> list[Plugin]:
        """The plugins that run its commands in a container."""
        return [plugin for plugin in self.plugins if plugin.is_container]

    @property
    def leaves_manifests(self) -> bool:
        """A shared step's claims records count, since they go to the same folder."""
        if self.shares_today:
            return True
        return any(command.plan_reference or command.effects.runs_exec for command in self.commands)

    @cached_property
    def is_generated(self) -> bool:
        """Whether shardplan wrote its sharding."""
        return any(entry.validator and entry.validator.is_ours for entry in self.entries)

    @cached_property
    def recorded_goal(self) -> RecordedGoal | None:
        """What its generated lines say that it was planned for."""
        goals = [entry.validator.goal for entry in self.entries if entry.validator]
        return next(filter(None, goals), None)

    @cached_property
    def standing_goal(self) -> RecordedGoal | None:
        """What it is planned for when nothing else says. A step that an earlier release wrote keeps its count."""
        if self.recorded_goal:
            return self.recorded_goal
        for entry in self.entries:
            if entry.validator and entry.validator.is_ours and entry.validator.counts:
                texts = "".join(entry.text for entry in self.entries if not entry.commands)
                has_one_dollar = "$" in texts and "$$" not in texts
                return RecordedGoal(shards=max(entry.validator.counts), no_interpolation=has_one_dollar)
        return None

    @property
    def runs_joined(self) -> bool:
        """Whether its own jobs, and not only a mirror's, get its commands joined with ` && `."""
        return self.joined and not self.prints_headers

    @property
    def keys(self) -> list[str]:
        """The keys of the Buildkite steps that stand for it today."""
        return [job.key for job in self.jobs] or [self.key]

    @property
    def style(self) -> Style:
        """The style that it would be written in. With no setting, it keeps the one that it has."""
        head = self.head
        if head.settings.shards_itself:
            return "guards"
        if head.sizes:
            return "jobs"  # The jobs of one parallel step are all alike.
        return head.settings.style or ("jobs" if head.jobs else "guards")

    def as_written_for(self, count: int) -> "Step":
        """The step in the style that this count needs. A matrix has room for only so many shards."""
        if not self.matrix or not self.needs_index or count <= max(self.matrix.most_shards, 1):
            return self
        settings = self.settings.model_copy(update={"style": "jobs"})
        combinations = tuple(each.as_written_for(count) for each in self.combinations)
        return replace(self, settings=settings, combinations=combinations)

    def in_each_combination(self, command: Command) -> list[tuple["Step", Command]]:
        """The command with its values filled in, and the step that has it so. With no matrix, these are the same."""
        if not self.combinations:
            return [(self, command)]
        at = self.commands.index(command)
        return [(each, each.commands[at]) for each in self.combinations]

    def combination_named(self, name: str) -> "Step | None":
        return next((each for each in self.combinations if each.combination and each.combination.name == name), None)

    @property
    def jobs_per_shard(self) -> int:
        return len(self.combinations) or 1

    @cached_property
    def shares_today(self) -> bool:
        """Whether its shards share work as it is written."""
        return any(command.is_claimed for command in self.commands)

    @property
    def shares(self) -> bool:
        """Whether it would be written so that its shards share work."""
        head = self.head
        if head.settings.shards_itself:
            return False
        if head.settings.share is None:
            return head.shares_today and self.may_share
        return head.settings.share

    @property
    def may_share(self) -> bool:
        """Jobs that are named for their sizes may. Those that are named for their tests may not."""
        return self.style == "guards" or bool(self.head.sizes)

    @property
    def is_sharded(self) -> bool:
        """One smaller job counts, since it is written and watched as a shard is."""
        return self.count > 1 or bool(self.jobs)

    @property
    def needs_index(self) -> bool:
        """Whether, in that style, Buildkite must tell each of its jobs which shard it is."""
        return self.style == "guards"

    @property
    def head(self) -> "Step":
        """The step itself, or for a mirror the step that it mirrors."""
        return self.parent or self

    @property
    def gpus(self) -> int:
        return 1 if self.stated_gpus is None else self.stated_gpus

    @property
    def has_gpus(self) -> bool:
        """Whether its text shows that it runs on GPUs. Where it does not, `gpus` counts one, but no message may."""
        if self.stated_gpus is None:
            return self.dialect == "vLLM"  # Its generator gives a step one GPU by default.
        return self.stated_gpus > 0

    @property
    def gpus_by_shard(self) -> list[int]:
        return [job.gpus or self.gpus for job in self.jobs] or [self.gpus] * self.count

    def of_size(self, gpus: int) -> "Step":
        """The step as whatever finds an agent for one of its jobs sees it."""
        if gpus == self.gpus:
            return self
        size = self.sizes.get(gpus, Size({}))
        scheduling = self.scheduling
        scheduling = replace(scheduling, queue=size.queue or scheduling.queue, device=size.device or scheduling.device)
        return replace(self, stated_gpus=gpus, scheduling=scheduling)

    def shard(self, index: int) -> Shard:
        if self.jobs:
            return self.jobs[index]
        env = {INDEX: str(index), COUNT: str(self.count)} if self.count > 1 else {}
        entries = self.entries
        if self.matrix and self.matrix.shard_dimension:
            own = Combination({self.matrix.shard_dimension: str(index)})
            entries = tuple(replace(entry, text=own.filled(entry.text)) for entry in entries)
        return Shard(JobName(self.key, index, self.count), self.key, self.line, entries, env)

    def with_limits(self, **limits: Obstacle | None) -> "Step":
        return replace(self, limits=replace(self.limits, **limits))

    def line_of(self, name: str) -> int:
        """The line of one of its fields, or its own line if the field is inherited or absent."""
        return self.field_lines.get(name, self.line)


def families(steps: Iterable[Step]) -> dict[Step, list[Step]]:
    """Each step that is no mirror, with the list of itself and then its mirrors."""
    found: dict[Step, list[Step]] = {}
    for step in steps:
        found.setdefault(step.head, []).append(step)
    return found


@dataclass(frozen=True)
class OtherStep:
    """A `wait`, `block`, `input` or `trigger` step, or one that only runs plugins."""

    key: str  # What other steps wait for it by. With no key of its own, this is its place in its file.
    name: str  # What a history, and a reader, know it by.
    takes_time: bool  # False for a step that only waits for other steps, or for a person.
    waits_for: tuple[str, ...] = ()
    group_key: str = ""
