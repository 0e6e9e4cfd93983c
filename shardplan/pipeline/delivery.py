"""How the runtime and a frozen plan reach a step's jobs: in files that are checked in, or inside the step."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from shardplan import yamltree
from shardplan.commands import artifact_path_for, checkout
from shardplan.errors import InputError
from shardplan.files import file_name, read_bytes
from shardplan.model import Loader, Step, Target
from shardplan.pipeline import bundle, joining, runtime_lines
from shardplan.pipeline.finding import yaml_files_under
from shardplan.pipeline.frozen_plan import FOLDER, FrozenPlan, read_plan_file
from shardplan.runtime.plans import COVERAGE_FOLDER, PlanError

# A folder whose name says how deep in the checkout it is. A variable, `~` or a glob may stand for any depth.
_PLAIN_FOLDER = re.compile(r"[\w./ -]+")
_PLAN_NAME = re.compile(rf"\b{FOLDER.name}/([\w.-]+\.json)")
_OLDER_LOADER = f"{FOLDER.name}/runtime/job.sh"
_OLDER_FILES = ("runtime/*.sh", "runtime/shardplan_runtime/**/*.py")


@dataclass(frozen=True)
class Delivery:
    plan: FrozenPlan
    loader: str  # The entry that loads them.
    plan_file: Path | None = None  # Set where the plan is checked in.
    bundle_in_env: str | None = None


class PlanFiles:
    """Gives each plan a file that no other pipeline loads, since two pipelines may have a step of the same key.

    It knows the checkout as it was before this run wrote anything.
    """

    def __init__(self) -> None:
        self._given: set[Path] = set()

    def path_for(self, step: Step) -> Path:
        """`KEY.json`, or else `KEY.2.json` and so on. A step keeps the number that it has."""
        plain = FOLDER / file_name(step.key, ".json")
        for path in sorted(plans_of(step)):
            is_its_own = re.fullmatch(rf"{re.escape(plain.stem)}(\.\d+)?\.json", path.name)
            if is_its_own and not self.is_loaded_elsewhere(path, step.path):
                return path
        path = plain
        number = 1
        while path in self._given or self.is_loaded_elsewhere(path, step.path):
            number += 1
            path = plain.with_suffix(f".{number}.json")
        self._given.add(path)
        return path

    def is_loaded_elsewhere(self, plan: Path, pipeline: Path) -> bool:
        if not plan.exists():
            return False
        own = pipeline.resolve()
        return any(plan in plans_named_in(text) for other, text in self.texts.items() if other != own)

    @cached_property
    def texts(self) -> dict[Path, str]:
        """Each YAML file of the checkout that loads a plan."""
        found = {}
        for path in yaml_files_under(Path()):
            with suppress(InputError, OSError):
                if path.is_file():
                    text = read_bytes(path, yamltree.MAX_BYTES).decode(errors="replace")
                    if FOLDER.name in text:
                        found[path.resolve()] = text
        return found


def delivery_of(step: Step, target: Target, plan_files: PlanFiles) -> Delivery | None:
    """None where guards do it all."""
    if not target.frozen:
        return None
    plan = FrozenPlan(step=step.key, count=target.count, commands=list(target.frozen), smaller=dict(target.smaller))
    if not is_inline(step, target):
        path = plan_files.path_for(step)
        return Delivery(plan, runtime_lines.checked_in_loader(_as_seen_by(step, path), target.dollar), plan_file=path)
    in_a_command = [entry.loader.bundle for entry in step.entries if entry.loader and entry.loader.bundle]
    present = in_a_command[0] if in_a_command else step.env.get(runtime_lines.BUNDLE_VARIABLE)
    packed = plan.bundled(present, target.shared_features)
    env_reaches_its_commands = not step.folder.mount and all(plugin.passes_everything for plugin in step.containers)
    if env_reaches_its_commands:
        return Delivery(plan, runtime_lines.inline_loader(target.dollar, None), bundle_in_env=packed)
    return Delivery(plan, runtime_lines.inline_loader(target.dollar, packed))


def is_inline(step: Step, target: Target) -> bool:
    if target.inline is not None:
        return target.inline
    loaders = [entry.loader for entry in step.entries if entry.loader]
    if loaders:
        return not loaders[0].plan
    return step.parent is not None and is_inline(step.parent, target)


def artifacts_of(step: Step, target: Target) -> tuple[str, ...]:
    """The artifact paths that the step needs for the files that the runtime writes."""
    patterns = []
    for command in target.frozen:
        if command.coverage:
            patterns.append(f"{COVERAGE_FOLDER}/**/*")
        patterns += filter(None, [artifact_path_for(step, report) for report in command.reports])
    return tuple(dict.fromkeys(patterns))


def is_our_artifact(path: object) -> bool:
    return bool(re.fullmatch(rf"{COVERAGE_FOLDER}/\*\*/\*|.*-shard\*(\.\w+)?", str(path)))


def runtime_to_check_in(changed: Mapping[Path, FrozenPlan | None], pipelines: Iterable[str]) -> dict[Path, str | None]:
    """The runtime's files for all the checkout's plans, and None for each file that is of no more use.

    `changed` has the plans that are about to be written or removed, and `pipelines` the texts that will load plans.
    """
    older_loaders = [line for text in pipelines for line in text.splitlines() if _OLDER_LOADER in line]
    with_an_older_runtime = plans_named_in("\n".join(older_loaders))
    files: dict[Path, str | None] = dict.fromkeys(FOLDER / name for name in joining.FILES)
    if not with_an_older_runtime:
        files |= {path: None for pattern in _OLDER_FILES for path in sorted(FOLDER.glob(pattern))}

    features_by_plan = [plan.features for plan in changed.values() if plan]
    for path in set(FOLDER.glob("*.json")) - changed.keys() - with_an_older_runtime:
        try:
            features_by_plan.append(read_plan_file(path.name, [FOLDER]).features)
        except PlanError:
            features_by_plan.append(joining.features_in(checkout.text_of(FOLDER / joining.PYTHON_FILE)))
    if features_by_plan:
        for name, text in joining.runtime_files(set().union(*features_by_plan)).items():
            files[FOLDER / name] = joining.with_comments_of(checkout.text_of(FOLDER / name), text)
    return files


def runtime_problem(step: Step, loader: Loader) -> str:
    """How the runtime that the step loads differs from this release's. It is empty if it does not."""
    if loader.is_older:
        return "it loads the runtime of an earlier release"
    if loader.plan:
        plan = step.folder.locate(loader.plan)
        candidates = [folder / plan for folder in (Path(), *step.path.parents)]
        home = next(filter(Path.is_file, candidates), plan).parent
        place = f"{home.as_posix()}/"
        found = {name: checkout.text_of(home / name) for name in joining.FILES}
    else:
        place = "the inline "
        try:
            found = bundle.unpack(loader.bundle or step.env.get(runtime_lines.BUNDLE_VARIABLE, ""))
        except PlanError as error:
            return str(error)
    for name in joining.FILES:
        if not found.get(name):
            return f"{place}{name} is missing"
    features = joining.features_in(found[joining.PYTHON_FILE])
    for name, text in joining.runtime_files(features).items():
        if joining.code_of(found[name]) != joining.code_of(text):
            return f"{place}{name} was edited, or is from another release"
    for test in step.tests:
        if test.split and (missing := set(test.split.planned.features) - features):
            return f"{place}{joining.PYTHON_FILE} lacks the feature `{min(missing)}`, which its plan needs"
    return ""


def plans_of(step: Step) -> set[Path]:
    return plans_named_in("\n".join(entry.text for entry in step.entries))


def plans_named_in(text: str) -> set[Path]:
    return {FOLDER / name for name in _PLAN_NAME.findall(text)}


def _as_seen_by(step: Step, plan: Path) -> PurePosixPath:
    folder = step.folder.path
    has_unknown_depth = ".." in folder.parts or not _PLAIN_FOLDER.fullmatch(folder.as_posix())
    if folder.is_absolute() or (step.folder.mount and has_unknown_depth):
        return PurePosixPath(step.folder.mount, plan.as_posix())
    return PurePosixPath(os.path.relpath(plan, folder))
