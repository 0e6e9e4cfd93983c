"""`shardplan init`: finds the pytest steps, settles their doubts, and writes the settings and the first split."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from shardplan.cli.options import DURATION, json_option
from shardplan.cli.output import print_json
from shardplan.cli.questions import Interview
from shardplan.cli.workspace import SHARD_COUNT, Planned, Workspace, step_option
from shardplan.commands import has_pytest_inside
from shardplan.config import SETTINGS_PATH, STORE_PATH, Settings, load_settings, parse_settings
from shardplan.errors import InputError
from shardplan.files import read_utf8, write_atomically
from shardplan.model import Step
from shardplan.pipeline import (
    PLANS_FOLDER,
    SettingsEntry,
    all_pipelines,
    default_pipelines,
    locked,
    read_pipelines,
    save,
    with_settings_entries,
)
from shardplan.plan import Planner, StepPlan, proposals_for, select, settle
from shardplan.quantities import plural, show_budget, show_chance
from shardplan.report import PlansReport, proposal_as_json, proposal_lines
from shardplan.runtime.plans import MANIFEST_FOLDER
from shardplan.text import warn
from shardplan.yamltree import MAX_BYTES

_FIRST_SHARDS = 2


@click.command("init")
@click.option("--shards", type=SHARD_COUNT, help=f"Use this many shards.  [default: {_FIRST_SHARDS}]")
@click.option("--budget", type=DURATION, help="Wall time for each step, such as 20m. It is kept in the settings.")
@click.option("--yes", "-y", is_flag=True, help="Take each proposed answer, and ask nothing.")
@step_option
@json_option
def command(shards: int | None, budget: float | None, yes: bool, steps: tuple[str, ...], as_json: bool) -> None:
    """Find the pytest steps, and make the first split."""
    if shards and budget:
        raise InputError("--shards and --budget are two goals", hint="Give one of them.")
    if shards == 1:
        raise InputError("--shards 1 is no split", hint="`shardplan balance --shards 1 --write` takes shards off.")
    settings = load_settings()
    before = read_utf8(SETTINGS_PATH, MAX_BYTES) if SETTINGS_PATH.exists() else ""
    budget_entry = _budget_entry(budget, settings)
    common = [*_pipelines_entries(settings), *budget_entry]

    def planned_with(answers: Sequence[SettingsEntry]) -> tuple[Workspace, Planned]:
        workspace = Workspace(steps=steps, shards=shards, recorded_goals=True)
        workspace.config = parse_settings(with_settings_entries(before, SETTINGS_PATH, [*common, *answers]))
        return workspace, _plan(workspace)

    interview = Interview(takes_proposals=yes, out=sys.stderr if as_json else sys.stdout)
    workspace, planned = planned_with([])
    interview.list_steps([plan.step for plan in planned.plans])
    # A plan may have doubts that only its own cut shows.
    while interview.ask_about(planned.plans):
        workspace, planned = planned_with(interview.entries)
    if interview.has_run_out_of_input:
        hint = "Pass --yes to take the proposed answers, or run it in a terminal."
        raise InputError("the input ended before the last answer, so nothing was written", hint=hint)

    # An answer that did not get its step a plan would only vouch for something in vain.
    served = {plan.step.key for plan in planned.plans if _is_served(plan)}
    answers = [entry for entry in interview.entries if entry.keys[1] in served]
    if answers != interview.entries:
        workspace, planned = planned_with(answers)
    after = with_settings_entries(before, SETTINGS_PATH, [*common, *answers]) if served or budget_entry else before
    # They are only shown, even with --yes, since a wrong one fails builds.
    proposals = proposals_for(planned.plans, planned.planner)
    written = _write(workspace, planned.plans, after if after != before else None)

    last_words = _what_is_next(planned.plans, written)
    if as_json:
        report = PlansReport(planned.planner, planned.plans).as_json()
        report["proposals"] = list(map(proposal_as_json, proposals))
        print_json(report | {"settings": after if after != before else "", "hint": "\n".join(last_words)})
    else:
        interview.say("", *(line for plan in planned.plans for line in _outcome(plan)))
        for sentence, lines in map(proposal_lines, proposals):
            interview.say("", sentence, *(f"  {line}" for line in lines))
        interview.say("", *last_words)
    raise SystemExit(workspace.exit_code(planned.plans))


def _runs_pytest(step: Step) -> bool:
    return any(has_pytest_inside(command) or command.can_be_cut for command in step.commands)


def _pipelines_entries(settings: Settings) -> list[SettingsEntry]:
    """They are needed only where a step that runs pytest is in a file that later commands would not read."""
    usual = default_pipelines(settings)
    missed = []
    for path in all_pipelines(settings):
        try:
            if path not in usual and any(map(_runs_pytest, read_pipelines([path], settings).steps)):
                missed.append(path)
        except InputError as error:
            warn(f"going on without this pipeline: {error}")
    if not usual and not missed:
        hint = f"Run it at the checkout's root, or list your pipelines under `pipelines` in {SETTINGS_PATH}."
        raise InputError("found no Buildkite pipeline with a step that runs pytest", hint=hint)

    entries = []
    for path in [*usual, *missed] if missed else []:
        why = "A step in it runs pytest." if path in missed else "It would be read without this list."
        entries.append(SettingsEntry(("pipelines",), [path.as_posix()], [why]))
    return entries


def _budget_entry(budget: float | None, settings: Settings) -> list[SettingsEntry]:
    if budget is None or budget == settings.budget:
        return []
    return [SettingsEntry(("budget",), show_budget(budget), ["The wall time for each step, from --budget."])]


def _plan(workspace: Workspace) -> Planned:
    """A step with no goal, or with no times to meet it by, gets a first split or keeps the shards that it has."""
    steps = workspace.to_plan.steps
    wanted = select(steps, workspace.steps) if workspace.steps else list(filter(_runs_pytest, steps))
    if not wanted:
        hint = f"If one does in a way that cannot be read, list that command under `inside` in {SETTINGS_PATH}."
        raise InputError(f"no step in {', '.join(map(str, workspace.paths))} is seen to run pytest", hint=hint)

    def planner_for(some: Sequence[Step], shards: int | None) -> Planner:
        options = replace(workspace.options, steps=tuple(step.key for step in some), shards=shards)
        return Planner(steps, workspace.history, options)

    planner = planner_for(wanted, workspace.shards)
    plans = {plan.step: plan for plan in planner.plan_all()}
    kept = planner.with_upkeep([plan for plan in plans.values() if plan.status == "no_history"])
    plans |= {plan.step: plan for plan in kept}
    with_no_times = defaultdict(list)
    for step, plan in plans.items():
        if plan.status == "no_history" and not step.parent:
            with_no_times[max(step.count, _FIRST_SHARDS)].append(step)
    for count, some in with_no_times.items():
        plans |= {plan.step: plan for plan in planner_for(some, count).plan_all() if plan.step.head in some}

    heads = {step.head for step in wanted}  # Another pipeline may have a step of the same key.
    own = [plan for step, plan in plans.items() if step.head in heads]
    return Planned(planner, settle(own, workspace.to_plan, replace(workspace.write_options, is_asked_for=True)))


def _is_served(plan: StepPlan) -> bool:
    """It is split, or it meets its budget without that."""
    return plan.writable and (plan.is_sharded or plan.goal.shards is None)


def _write(workspace: Workspace, plans: Sequence[StepPlan], settings: str | None) -> list[Path]:
    with locked(workspace.paths):
        rewrites = workspace.rewrite([plan for plan in plans if plan.is_sharded], workspace.write_options)
        if settings is None:
            return save(rewrites)
        write_atomically(SETTINGS_PATH, settings)
        return [SETTINGS_PATH, *save(rewrites)]


def _outcome(plan: StepPlan) -> list[str]:
    name = f"{plan.step.key} ({plan.step.path})"
    if not _is_served(plan):
        return [f"{name}: not split", *(f"  {line}" for line in (plan.reason, *plan.advice) if line)]
    headline = f"{name}: {plural(plan.count, 'shard')}"
    if plan.goal.budget_s and plan.assignment and plan.assignment.chance is not None:
        headline += f", with a {show_chance(plan.assignment.chance)} chance of {show_budget(plan.goal.budget_s)}"
    return [headline, *(f"  {line}" for line in (plan.reason, *plan.notes) if line)]


def _what_is_next(plans: Sequence[StepPlan], written: Sequence[Path]) -> list[str]:
    split = [plan for plan in plans if plan.writable and plan.is_sharded]
    lines = [f"{len(split)} of {plural(len(plans), 'step')} split."]
    if written:
        names = {f"{PLANS_FOLDER}/" if PLANS_FOLDER in path.parents else str(path) for path in written}
        lines.append(f"Commit: {' '.join(sorted(names))}")
    else:
        lines.append("No file changed.")
    if split:
        lines.append(f"Do not commit {MANIFEST_FOLDER}/, where each job records what it ran. Have git ignore it.")
    if any(not plan.evidence.has_times for plan in split):
        has_a_budget = any(plan.goal.budget_s for plan in split)
        lines += [
            "This split has no times to go by. For real ones, let a build run, and then:",
            "  shardplan fetch https://buildkite.com/ORG/PIPELINE   # needs BUILDKITE_API_TOKEN; or, with no token,",
            f"  shardplan import LOGS   # its jobs' logs, or their {MANIFEST_FOLDER} folder",
            f"  shardplan balance {'' if has_a_budget else '--budget 20m '}--write   # and commit {STORE_PATH}/ too",
        ]
    return lines
