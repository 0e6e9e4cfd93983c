"""`mode: generate`: plan in the checkout, run the user's generator, and put the checkout back.

Short of a wrong option, the generator always runs.
"""

import hashlib
import os
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from shardplan.cli.plugin import agent
from shardplan.cli.plugin.audit_step import Expected, audit_template, can_be_audited
from shardplan.cli.plugin.options import PluginOptions
from shardplan.cli.plugin.planning import GAVE_UP_SHARDS, CannotPlan, cause_of, history, report, with_fewer_shards
from shardplan.cli.plugin.stand_in import Orders, Receipt, ShardedStep, run_generator
from shardplan.cli.workspace import Planned, Workspace
from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.git import GitError, git
from shardplan.model import Step, families
from shardplan.pipeline import Rewrite, as_yaml, common_start_of, marks_of, rewrite, scripts_for_the_audit
from shardplan.plan import StepPlan, targets_of
from shardplan.report import PlansReport, as_markdown
from shardplan.text import inform

# A step opts in by having one of these settings of its own. The others describe a step, and ask for nothing.
_ASKS_FOR_SHARDS = frozenset({"budget", "confidence", "margin", "max_shards", "shards_itself", "style", "share"})
_GOAL_OPTIONS = ("budget", "confidence", "margin", "max_shards")
_HOW_TO_OPT_IN = (
    "Give a step a `budget` under `steps` in the settings, name it in the plugin's `step`, "
    "or set `automatic_shard: true` on it."
)


class _NotRestored(InputError):
    """A file of the checkout still holds our edit."""


def run(options: PluginOptions) -> int:
    if not options.generator:
        raise InputError("`mode: generate` needs a `generator`", hint="Give the command that uploads your pipeline.")
    this_step = os.environ.get("BUILDKITE_STEP_ID", "") + options.model_dump_json()
    record_key = f"shardplan-generated:{hashlib.sha256(this_step.encode()).hexdigest()[:16]}"
    if agent.was_uploaded(record_key):
        inform("This build's generator has already run, so nothing is uploaded again.")
        return 0
    warnings: list[str] = []
    planned: Planned | None
    with _unwinding_on_cancel(), ExitStack() as edits:
        try:
            planned, rewrites, orders = _prepare(options, record_key, warnings)
            edits.enter_context(_edited(rewrites))
        except _NotRestored:
            raise
        except Exception as error:  # Whatever went wrong, the tests must still run.
            warnings.append(f"The generator ran on untouched files, which loses no test: {cause_of(error)}")
            planned = None
            orders = Orders(record_key=record_key)
        status, receipts = run_generator("\n".join(options.generator), orders)
    if status:
        warnings.append(f"The generator exited with {status}.")
    else:
        agent.record_upload(record_key, warnings)
        if orders.sharded and not receipts:
            warnings.append(
                "The generator uploaded nothing through the `buildkite-agent` on its PATH. "
                "If its steps go up some other way, their shards are not audited."
            )
    # The attempt that made an upload has described it, and may have had another plan.
    if not any(receipt.is_a_repeat for receipt in receipts):
        _report(planned, receipts, warnings)
    return status


@contextmanager
def _unwinding_on_cancel() -> Iterator[None]:
    """The agent cancels a job with SIGTERM, which would end Python before it had put the files back."""

    def unwind(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    former = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, former)


def _prepare(options: PluginOptions, record_key: str, warnings: list[str]) -> tuple[Planned, list[Rewrite], Orders]:
    """Works everything out, and writes nothing."""
    workspace = options.workspace()
    if not workspace.steps:
        _narrow_to_opted_in(workspace)
    if not workspace.steps:
        raise CannotPlan(f"no step has opted in. {_HOW_TO_OPT_IN}")
    if not workspace.has_goal:
        raise CannotPlan("there is no budget. Give the plugin a `budget`, or set one in the settings.")
    workspace.history = history(options, workspace, warnings)
    # The edits do not last, so no frozen plan that is checked in may be removed for them.
    write_options = replace(
        workspace.rehearsal_options,
        only_where_better=not (options.step or options.shards),
        in_place=False,
        one_runtime=True,
        adds_audits=True,
    )
    planned = workspace.plan(write_options)
    if excess := _jobs_over_the_quota(planned.plans, workspace, options):
        planned = with_fewer_shards(planned, excess, workspace, write_options)
        warnings.append(GAVE_UP_SHARDS.format(options.max_jobs))
    targets = targets_of(planned.plans, write_options)
    rewrites = rewrite(workspace.to_plan, targets, in_place=False)
    orders = Orders(
        record_key=record_key,
        sharded=_sharded_steps(planned.plans, rewrites),
        audit_template=as_yaml(audit_template(options, workspace, warnings)),
        runtime=common_start_of(targets.values()),
        interpolates=workspace.dollar == "$$",
    )
    return planned, rewrites, orders


def _narrow_to_opted_in(workspace: Workspace) -> None:
    """Leaves `workspace.steps` with the steps to plan, which may be none."""
    # An option outranks the own setting of a step that is named, so the options become the settings' defaults.
    defaults = {}
    for name in _GOAL_OPTIONS:
        if getattr(workspace, name) is not None:
            defaults[name] = getattr(workspace, name)
            setattr(workspace, name, None)
    workspace.config = workspace.config.model_copy(update=defaults)
    by_head = families(workspace.all_steps)
    workspace.steps = tuple(head.key for head, family in by_head.items() if _opts_in(family))


def _opts_in(family: list[Step]) -> bool:
    """A mirror shares its step's count, so its own `automatic_shard` cannot opt that step in."""
    return bool(family[0].other_sharder) or any(map(_asks_for_shards, family))


def _asks_for_shards(step: Step) -> bool:
    """A setting that turns something off, such as `shards_itself: false`, does not ask."""
    return any(getattr(step.settings, name) is not False for name in step.settings.own & _ASKS_FOR_SHARDS)


def _jobs_over_the_quota(plans: Sequence[StepPlan], workspace: Workspace, options: PluginOptions) -> int:
    """What the generator will upload is not known yet, so every step counts, and an audit for each sharded one."""
    counts = {step.key: step.count * step.jobs_per_shard for step in workspace.all_steps}
    if sum(counts.values()) > options.max_jobs:
        return 0  # The quota must be higher, or else the generator uploads only some of the steps.
    counts |= {plan.step.key: plan.job_count for plan in plans if plan.writable}
    sharded = [plan.step for plan in plans if plan.writable and plan.is_sharded]
    audits = len(sharded) if options.api() else sum(not step.folder.mount for step in sharded)
    return max(sum(counts.values()) + audits - options.max_jobs, 0)


def _sharded_steps(plans: Sequence[StepPlan], rewrites: Sequence[Rewrite]) -> list[ShardedStep]:
    plan_of = {plan.step.key: plan for plan in plans}
    sharded = []
    for result in rewrites:
        for step in result.after.steps:
            if step.key in plan_of and can_be_audited(step):
                sharded.append(_sharded_step(step, plan_of[step.key]))
    return sharded


def _sharded_step(step: Step, plan: StepPlan) -> ShardedStep:
    expected = Expected.of(step, plan)
    expected.scripts = scripts_for_the_audit(step)
    if step.folder.mount:
        expected.manifests = False  # It runs in its image's copy of the checkout, where the agent finds no files.
    return ShardedStep(key=step.key, generated_key=step.generated_key, marks=marks_of(step), expected=expected)


@contextmanager
def _edited(rewrites: Sequence[Rewrite]) -> Iterator[None]:
    """Every file is edited, or none is. All are put back on the way out.

    A generator may choose its steps by `git diff`, and vLLM's runs every step of a file that differs. So the files are
    marked `assume-unchanged`. If this job is killed, the agent's next checkout restores them all the same.
    """
    changed = [result for result in rewrites if result.changed]
    by_folder = defaultdict(list)
    for result in changed:
        path = result.before.path.resolve()
        by_folder[path.parent].append(path.name)
    with ExitStack() as undo:
        # Git is asked in each folder, since one may be in a submodule.
        for folder, names in by_folder.items():
            if clean := _clean_files(folder, names):
                _git(folder, "update-index", "--assume-unchanged", "--", *clean)
                undo.callback(_git, folder, "update-index", "--no-assume-unchanged", "--", *clean)
        for result in changed:
            undo.callback(_restore, result)
            write_atomically(result.before.path, result.after.text)
        yield


def _restore(result: Rewrite) -> None:
    path = result.before.path
    if path.is_file() and path.read_bytes() == result.before.text.encode():
        return
    try:
        write_atomically(path, result.before.text)
    except InputError as error:
        raise _NotRestored(f"could not be put back: it {error.message}", place=path, hint=error.hint) from error


def _clean_files(folder: Path, names: Sequence[str]) -> list[str]:
    """Those that git tracks and finds unchanged. A change that was there before ours must stay in sight."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return []
    tracked = _git(folder, "ls-files", "-z", "--", *names).split("\0")
    modified = _git(folder, "ls-files", "-z", "--modified", "--", *names).split("\0")
    return [name for name in names if name in tracked and name not in modified]


def _git(folder: Path, *arguments: str) -> str:
    try:
        return os.fsdecode(git("-C", str(folder), "--literal-pathspecs", *arguments))
    except GitError as error:
        raise InputError(f"`git {arguments[0]}` failed ({error})", place=folder) from error


def _report(planned: Planned | None, receipts: Sequence[Receipt], warnings: list[str]) -> None:
    """It shows only the plans of steps that the generator uploaded."""
    uploaded: set[str] = set()
    for receipt in receipts:
        uploaded.update(receipt.keys)
        warnings += receipt.warnings
    shown = None
    if planned:
        plans = [plan for plan in planned.plans if uploaded & {plan.step.key, plan.step.generated_key}]
        shown = PlansReport(planned.planner, plans, planned.build) if plans else None
    if warnings or shown:
        report(shown, as_markdown(shown) if shown else "", warnings)
