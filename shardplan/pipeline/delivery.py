"""How the runtime and a frozen plan reach a step's jobs."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from shardplan.commands import containers_of, is_uploaded, passes_everything, renamed_pattern, text_of
from shardplan.model import Loader, PlanFile, Runtime, Step, Target
from shardplan.pipeline.dialects import side_files
from shardplan.pipeline.forms import bundle, runtime_lines
from shardplan.pipeline.forms.frozen_plan import FOLDER, FrozenPlan
from shardplan.pipeline.forms.ranks import ranks_of
from shardplan.pipeline.pipelines import Pipelines
from shardplan.pipeline.plan_files import PlanFiles
from shardplan.runtime.plans import COVERAGE_FOLDER, PlanError

_PLAIN_FOLDER = re.compile(r"[\w./ -]+")


def completed(targets: Mapping[str, Target], pipelines: Pipelines) -> dict[str, Target]:
    plan_files = PlanFiles()
    found = dict(targets)
    for step in pipelines.steps:
        target = targets.get(step.key)
        if target and target.frozen:
            frozen = FrozenPlan(step=step.key, count=target.count, commands=list(target.frozen))
            found[step.key] = replace(target, runtime=_runtime(step, frozen, target, plan_files))
        if target and target.is_shared:
            found[step.key] = replace(found[step.key], ranks=ranks_of(step.tests))
    return found


def is_inline(step: Step, target: Target) -> bool:
    if target.inline is not None:
        return target.inline
    loaders = [entry.loader for entry in step.entries if entry.loader]
    if loaders:
        return not loaders[0].plan
    return step.parent is not None and is_inline(step.parent, target)


def _runtime(step: Step, frozen: FrozenPlan, target: Target, plan_files: PlanFiles) -> Runtime:
    commands = frozenset(command.id for command in frozen.commands if command.plugin)
    artifacts = _artifacts(step, frozen)
    if not is_inline(step, target):
        path = plan_files.path_for(step)
        loader = runtime_lines.checked_in_loader(_as_seen_by(step, path))
        return Runtime(loader, commands, artifacts, plan_file=PlanFile(path, frozen.text))
    in_a_command = [entry.loader.bundle for entry in step.entries if entry.loader and entry.loader.bundle]
    bundle = frozen.bundled(in_a_command[0] if in_a_command else step.env.get(runtime_lines.BUNDLE_VARIABLE))
    if _passes_env_on(step):
        return Runtime(runtime_lines.inline_loader(target.dollar, None), commands, artifacts, bundle_in_env=bundle)
    return Runtime(runtime_lines.inline_loader(target.dollar, bundle), commands, artifacts)


def _artifacts(step: Step, frozen: FrozenPlan) -> tuple[str, ...]:
    """The artifact paths that the step needs for the files that the runtime writes."""
    patterns = []
    for command in frozen.commands:
        if command.coverage:
            patterns.append(f"{COVERAGE_FOLDER}/**/*")
        for pattern in map(renamed_pattern, command.reports):
            if pattern in step.artifact_paths or not is_uploaded(step, pattern.replace("*", "0")):
                patterns.append(pattern)
    return tuple(dict.fromkeys(patterns))


def _as_seen_by(step: Step, plan: Path) -> PurePosixPath:
    folder = step.folder.path
    has_unknown_depth = ".." in folder.parts or not _PLAIN_FOLDER.fullmatch(folder.as_posix())
    if folder.is_absolute() or (step.folder.mount and has_unknown_depth):
        return PurePosixPath(step.folder.mount, plan.as_posix())
    return PurePosixPath(os.path.relpath(plan, folder))


def _passes_env_on(step: Step) -> bool:
    """Whether a variable of the step is sure to reach its commands."""
    return not step.folder.mount and all(map(passes_everything, containers_of(step)))


def runtime_problem(step: Step, loader: Loader) -> str:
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
            found = bundle.unpack(loader.bundle or step.env.get(runtime_lines.BUNDLE_VARIABLE, ""))
        except PlanError as error:
            return str(error)
    for name, text in wanted.items():
        if not found.get(name):
            return f"{place}{name} is missing"
        if found[name].replace("\r\n", "\n") != text:  # git may change line ends on Windows.
            return f"{place}{name} was edited, or is from another release"
    return ""


def is_read_with_pipelines(path: Path) -> bool:
    """Whether reading a pipeline may open this file too."""
    return path.parent == FOLDER or path.name in side_files()
