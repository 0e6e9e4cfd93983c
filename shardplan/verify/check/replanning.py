"""Whether `balance` would still write a step, with today's checkout and this release."""

from collections.abc import Iterator
from pathlib import Path

from shardplan.commands import follow_up_work, obstacle_to_planning, obstacle_to_sharding, text_of
from shardplan.model import Command, Loader, Step
from shardplan.pipeline import BUNDLE_VARIABLE, bundle
from shardplan.plan import safety_fields
from shardplan.runtime.plans import PlanError
from shardplan.upgrade import is_a_flag
from shardplan.verify.check.fault import Fault

_MEND_OR_RESTORE = "Mend that and run `shardplan balance --write`, or take the shards off with `--shards 1`."


def faults(step: Step) -> Iterator[Fault]:
    for entry in step.entries:
        if entry.loader and (problem := _runtime_problem(step, entry.loader)):
            yield Fault("stale-runtime", entry.line, problem)
    cut = [test for test in step.tests if _is_cut(test)]
    if obstacle := obstacle_to_planning(step) or obstacle_to_sharding(step, cut):
        yield Fault("unsafe", obstacle.line, f"it would not be sharded today: {obstacle.why}", _MEND_OR_RESTORE)
        return
    work = follow_up_work(step, cut)
    for test in step.tests:
        if is_a_flag(test.plan_reference):
            yield Fault("stale-runtime", test.line, f"`{test.text}` loads a pytest plugin of an older release")
        elif test in cut and test.plan_reference and not test.can_be_cut:
            why = "is cut, but is neither a plain call of pytest nor listed under `inside`"
            yield Fault("unsafe", test.line, f"`{test.text}` {why}")
        elif problem := _change_since_planning(step, test, is_combined=work is not None and test.id in work.combined):
            yield Fault("stale-plan", test.line, f"`{test.text}` {problem}")


def _is_cut(test: Command) -> bool:
    """Where shards share work, others may take parts of a command that one shard owns."""
    if test.split and test.split.planned.order:
        return True
    return test.guard is not None and len(test.guard.shards) > 1


def _change_since_planning(step: Step, test: Command, *, is_combined: bool) -> str:
    if not test.split or not test.split.planned.plugin:
        return ""
    planned = test.split.planned
    if test.route.problem:
        return test.route.problem
    if is_combined and not planned.coverage:
        return "has come to need its coverage combined over the shards"
    for name, value in safety_fields(step, test, is_cut=_is_cut(test)).items():
        if getattr(planned, name) != value:
            return f"would now get another `{name}` in its plan"
    return ""


def _runtime_problem(step: Step, loader: Loader) -> str:
    wanted = bundle.runtime_files(sharing=step.shares_today)
    if loader.plan:
        plan = step.folder.locate(loader.plan)
        home = next(
            (folder / plan for folder in (Path(), *step.path.parents) if (folder / plan).is_file()), plan
        ).parent
        place = f"{home.as_posix()}/"
        found = {name: text_of(home / name) for name in wanted}
    else:
        place = "the inline "
        try:
            found = bundle.unpack(loader.bundle or step.env.get(BUNDLE_VARIABLE, ""))
        except PlanError as error:
            return str(error)
    for name, text in wanted.items():
        if not found.get(name):
            return f"{place}{name} is missing"
        if found[name].replace("\r\n", "\n") != text:  # git may change line ends on Windows.
            return f"{place}{name} was edited, or is from another release"
    return ""
