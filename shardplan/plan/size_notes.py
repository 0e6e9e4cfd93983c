"""What a plan says of `needs_gpus`: why it saves nothing, which times stand in, and what a smaller job checks."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardplan.model import file_of
from shardplan.pipeline import why_one_size
from shardplan.plan.sizes import gpus_by_build
from shardplan.plan.step_plan import StepPlan, Unit
from shardplan.plan.suite import Suite
from shardplan.quantities import plural

_MOST_NAMED = 3


def notes_on_sizes(plan: StepPlan, suite: Suite) -> Iterator[str]:
    step = plan.step
    if not step.sizes:
        why = why_one_size(step) or f"`sizes` names no job of under {plural(step.gpus, 'GPU')} that a unit fits"
        yield f"`needs_gpus` has no effect, since {why}"
        return
    for glob in suite.needs.unmatched():
        yield f"`needs_gpus` has {glob!r}, which matches no unit"
    for glob, gpus in step.settings.needs_gpus.items():
        if gpus > step.gpus:
            yield f"`needs_gpus` gives {glob!r} {gpus} GPUs, but the step's own jobs have only {step.gpus}"
    for command in suite.needs.unwatched():
        yield f"`{command.text}` stays on a full-size job, since its skips cannot be seen; `inside` shows a script's"
    if not plan.smaller:
        yield "no smaller job would save GPU-minutes"
        return
    if plan.forecast:
        yield from _stand_ins(plan, suite)
    yield from _what_is_watched(plan, suite)


def _stand_ins(plan: StepPlan, suite: Suite) -> Iterator[str]:
    assert plan.assignment
    step = plan.step
    is_timed = ~np.isnan(suite.observe(plan.units).seconds)
    ran_on = gpus_by_build(plan.evidence, plan.units)
    for gpus in sorted(set(plan.gpus_by_shard)):
        shards = [units for units, own in zip(plan.assignment.shards, plan.gpus_by_shard, strict=True) if own == gpus]
        has_own = (is_timed & (ran_on == (gpus if gpus < step.gpus else 0))).any(axis=0)
        borrowed = [plan.units[at] for units in shards for at in units if is_timed[:, at].any() and not has_own[at]]
        stand_ins = [f"the times of {_named(borrowed)}"] if borrowed else []
        history = plan.evidence.sizes.smaller.get(gpus)
        if gpus < step.gpus and plan.evidence.setup and not (history and history.setups):
            stand_ins.append("set-up")
        if gpus < step.gpus and plan.evidence.waits and not (history and history.waits):
            stand_ins.append("the wait for an agent")
        if stand_ins:
            what = ", and for ".join(stand_ins)
            yield f"on {plural(gpus, 'GPU')}, another size stands in for {what}, until a build has its own"


def _what_is_watched(plan: StepPlan, suite: Suite) -> Iterator[str]:
    unknown = []
    for command, part in plan.units_on_smaller_jobs():
        cases = plan.evidence.sizes.cases[command]
        files = [file_of(part)] if part else suite.parts[command].files or list(cases) or [""]
        if not all(file in cases and cases[file].full_size_build for file in files):
            unknown.append(Unit(command, file_of(part)))
    if not unknown:
        yield "on a smaller job, a skip or a missing case that the full-size run did not show fails the job"
        return
    yield (
        f"no full-size run lists the tests of {_named(list(dict.fromkeys(unknown)))}, so on a smaller job any skip "
        "fails, and a missing case is not seen. To get one, `shardplan fetch` a full-size build of `pytest -v`, or "
        f"`shardplan import --step {plan.step.key}` its log or JUnit report"
    )


def _named(units: Sequence[Unit]) -> str:
    names = ", ".join(f"`{_short_name(unit)}`" for unit in units[:_MOST_NAMED])
    return names + (f" and {len(units) - _MOST_NAMED} more" if len(units) > _MOST_NAMED else "")


def _short_name(unit: Unit) -> str:
    targets = [target for call in unit.command.calls for target in call.targets]
    return targets[0] if len(targets) == 1 and not unit.part else unit.name
