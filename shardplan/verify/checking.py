"""`check`: shows from pipeline files alone that each sharded step runs each test once."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from shardplan.commands import has_unknown_guard, is_shown_to_repeat, shards_itself
from shardplan.config import Settings, as_list
from shardplan.history import History
from shardplan.model import STORE, Step
from shardplan.pipeline import (
    OwnStep,
    PipelineFile,
    command_for,
    dependents_of,
    find_pipelines,
    lines_with_a_password,
    own_steps,
    read_pipelines,
    stale_matrix_lines,
)
from shardplan.plan import Options, Planner, as_recorded
from shardplan.progress import track
from shardplan.quantities import chance_words, plural, show_budget, show_time
from shardplan.text import warn
from shardplan.verify.check_guards import faults_of_guards, faults_of_named_jobs
from shardplan.verify.check_plans import changes_since_planning, faults_of_plan
from shardplan.verify.check_sizes import faults_of_sizes
from shardplan.verify.results import Checked, Finding, Note

_BALANCE = "`shardplan balance"


def check(
    paths: Sequence[Path], settings: Settings, dollar: str, options: Options, load_history: Callable[[], History]
) -> Checked:
    """`dollar` is how a `$` must be written to reach the job. The history is read only if `options` has a budget."""
    files = read_pipelines(paths, settings).files
    steps = [step for file in files for step in file.steps]
    checked = check_steps(steps, dollar)
    findings = [*checked.findings, *_partial_dependencies(files), *_exposed_passwords(files)]
    findings += _planners_on_gpu_queues(files, settings)
    if options.budget_s:
        history = load_history()
        if not any(history.records_of(step).outlines for step in steps):
            warn("there is no history to hold against the budget; run `shardplan fetch`, or pass --timings")
        findings += _over_budget(Planner(steps, history, options))
    return replace(checked, findings=sorted(findings))


def is_stale(step: Step, dollar: str) -> bool:
    """Whether the checkout or the release has moved on since the step was written."""
    return any(finding.code.startswith(("stale-", "unsafe")) for finding in check_steps([step], dollar).findings)


def check_steps(steps: Sequence[Step], dollar: str = "$$") -> Checked:
    # Steps that run the same lines have the same faults, and the first of them gets the finding.
    first_step: dict[Finding | Note, Step] = {}
    for step in track(steps, "Checking steps"):
        for found in _check_step(step, dollar):
            first_step.setdefault(replace(found, file=str(step.path)), step)
    findings = []
    notes = []
    for found, step in first_step.items():
        named = replace(found, message=f"{step.key}: {found.message}")
        if isinstance(named, Finding):
            findings.append(_with_its_goal(named, step))
        else:
            notes.append(named)
    return Checked(sorted(findings), sorted(notes), sum(map(_is_sharded, steps)))


def _with_its_goal(finding: Finding, step: Step) -> Finding:
    """`balance` needs no flag for a step that it wrote. For any other, the remedy must name the step and a count."""
    head = step.head
    named = f"--step {shlex.quote(head.key)}"
    fix = finding.fix.replace(f"{_BALANCE} --shards 1", f"{_BALANCE} {named} --shards 1")
    if not head.standing_goal:
        fix = fix.replace(f"{_BALANCE} --write", f"{_BALANCE} {named} --shards {head.count} --write")
    return replace(finding, fix=fix)


def with_arguments(checked: Checked, arguments: Sequence[str]) -> Checked:
    """Each remedy gets those arguments of `check` without which `balance` would read something else."""
    command = " ".join([_BALANCE, *map(shlex.quote, arguments)])
    findings = [replace(finding, fix=finding.fix.replace(_BALANCE, command)) for finding in checked.findings]
    return replace(checked, findings=findings)


def _is_sharded(step: Step) -> bool:
    if step.count > 1 or any(entry.validator for entry in step.entries):
        return True
    return any(command.guard or command.foreign_flags or has_unknown_guard(command) for command in step.commands)


def _check_step(step: Step, dollar: str) -> list[Finding | Note]:
    found = list(_check_as_written(step, dollar))
    # A step that has been edited is refused for that very edit, which needs no second finding.
    is_edited = any(isinstance(each, Finding) for each in found)
    if (step.is_generated or step.jobs) and not is_edited:
        found += changes_since_planning(step)
    return found


def _check_as_written(step: Step, dollar: str) -> Iterator[Finding | Note]:
    if step.job_faults:
        for fault in step.job_faults:
            yield Finding(fault.line, fault.code, fault.message, fault.fix)
        return
    if step.limits.not_posix and not step.jobs:
        if step.count > 1:
            yield Note(step.line, "it runs on Windows, and its commands were not read")
        return
    if step.limits.unseen and step.count > 1:
        yield Note(step.limits.unseen.line, step.limits.unseen.why)
    if step.limits.unreadable and step.is_sharded:
        message = f"nothing can be proved: {step.limits.unreadable.why}"
        yield Finding(step.limits.unreadable.line, "unreadable", message, "Simplify that command.")
        if step.jobs:
            return
    for edit in stale_matrix_lines(step, dollar):
        yield Finding(edit.line, "matrix-mismatch", edit.why)
    if not step.count_is_known:
        yield from _unknown_count(step)
    elif _is_sharded(step):
        yield from faults_of_named_jobs(step) if step.jobs else faults_of_guards(step, dollar)
        yield from faults_of_plan(step)
        yield from faults_of_sizes(step)


def _unknown_count(step: Step) -> Iterator[Finding | Note]:
    line = step.line_of("parallelism")
    if any(test.guard or is_shown_to_repeat(step, test) for test in step.tests):
        yield Finding(line, "unreadable", "its `parallelism` is not known here", "Write a number.")
    elif not all(test.foreign_flags or shards_itself(step, test) for test in step.tests):
        yield Note(line, "its `parallelism` is not known here")


def _partial_dependencies(files: Sequence[PipelineFile]) -> Iterator[Finding]:
    in_named_jobs = [step for file in files for step in file.steps if step.jobs and not step.job_faults]
    for step in in_named_jobs:
        for dependent in dependents_of(step, files):
            if set(dependent.keys) != set(step.keys):
                message = f"{step.key}: this waits for {', '.join(dependent.keys)}, and not for each of the step's jobs"
                fix = f"Put `depends_on: [{', '.join(step.keys)}]` in its place."
                yield Finding(dependent.line, "partial-dependency", message, fix, file=str(dependent.file.path))


def _exposed_passwords(files: Sequence[PipelineFile]) -> Iterator[Finding]:
    message = f"{STORE} holds a password here, which all who can see the pipeline or a job of it can read"
    fix = "Set it in the agent's `environment` hook, or as a Buildkite secret. Then change the password."
    for file in files:
        for line in lines_with_a_password(file):
            yield Finding(line, "exposed-password", message, fix, file=str(file.path))


def _planners_on_gpu_queues(files: Sequence[PipelineFile], settings: Settings) -> Iterator[Finding]:
    """Planning and auditing must never hold an agent that shards need."""
    for file in files:
        for own in own_steps(file.root):
            step_on = _queues_of_shards(own, files, settings)
            own_queues = {own.queue, str(own.options.get("queue") or "")} - {""}
            for queue in sorted(own_queues & step_on.keys()):
                key = step_on[queue]
                message = f"shardplan's own step runs on {queue}, where it holds an agent that {key}'s shards need"
                fix = "Give it a queue with no GPUs."
                yield Finding(own.line, "planner-on-shard-queue", message, fix, file=str(file.path))


def _queues_of_shards(own: OwnStep, files: Sequence[PipelineFile], settings: Settings) -> dict[str, str]:
    """Each GPU queue that the plugin's step sends shards to, or finds them on, with the key of such a step."""
    named = [Path(str(name)) for name in as_list(own.options.get("pipeline") or [])]
    named = [path for path in named if path.exists()]
    if named:
        files = read_pipelines(find_pipelines(named), settings).files
    may_shard = bool(named) and own.options.get("mode", "upload") == "upload"
    step_on: dict[str, str] = {}
    for file in files:
        for step in file.steps:
            if step.gpus and step.tests and (may_shard or step.is_sharded):
                step_on |= {step.of_size(gpus).scheduling.queue: step.key for gpus in (step.gpus, *step.sizes)}
    return step_on


def _over_budget(planner: Planner) -> Iterator[Finding]:
    """A finding for each step that misses its budget with the shards that it has today."""
    for step in track(planner.steps, "Forecasting steps"):
        plan = planner.as_written(step)
        assignment = plan.assignment
        if not assignment or not assignment.failed or not plan.goal.budget_s:
            continue
        message = (
            f"{step.key}: at {plural(step.count, 'shard')} it misses {show_budget(plan.goal.budget_s)}: "
            f"{chance_words(assignment.chance)}, {show_time(assignment.tail_wall_s)} with a slow set-up"
        )
        goal = command_for(as_recorded(replace(plan.goal, shards=None)))
        fix = f"Run `{goal} --step {shlex.quote(step.head.key)} --write`."
        yield Finding(step.line_of("parallelism"), "over-budget", message, fix, file=str(step.path))
