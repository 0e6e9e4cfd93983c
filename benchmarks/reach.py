"""How many of other projects' test steps can be sharded or counted: `python benchmarks/reach.py [--data FOLDER]`.

The pipelines are read in a copy, and never run. docs/internals/benchmarks.md has the method and the result.
"""

import argparse
import csv
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from harness import DEFAULT_DATA

from shardplan.cli.workspace import Workspace
from shardplan.model import file_of
from shardplan.plan import StepPlan

AS_IT_IS = "as it is"
ITSELF = {"shards_itself": True}


@dataclass(frozen=True)
class Label:
    """The test steps of a project whose label or key fits, with the setting that suits them, if one does."""

    project: str
    pattern: str
    setting: dict[str, object] = field(default_factory=dict)
    only_if_parallel: bool = False


# Model-labelled. A test step runs a test suite: builds, linters, benchmarks and example simulations are none.
# The first row that fits a step counts.
LABELS = [
    Label("CliMA/ClimaCore.jl", r"^Unit"),
    Label("JuliaGPU/CUDA.jl", r"^(Julia|CUDA|Enzyme|GPU-less|Compute|Legacy|CuArray|MultiGPU)|Old dependencies"),
    Label("LMCache/LMCache", "Run pytest"),
    Label("buildkite/python-docker-example", "python"),
    Label("buildkite/rails-parallel-example", "rspec", ITSELF),
    Label("buildkite/test-engine-client", "Tests", ITSELF),
    Label("elastic/eland", "matrix.python"),
    Label("elastic/rally", "(?i)tests", {"inside": ["bash .buildkite/it/run*"]}),
    Label("google/gvisor", r"(?i)^(?!.*benchmark).*(\btests?\b|Podman)", ITSELF, only_if_parallel=True),
    Label("ray-project/kuberay", "^Test"),
    Label("stellargraph/stellargraph", r"^:python: 3", {"inside": [".buildkite/steps/script.sh"]}),
    Label("stellargraph/stellargraph", r"test .*notebooks", ITSELF, only_if_parallel=True),
    Label("vllm-project/llm-compressor", "Tests py|test on XPU"),
    Label("vllm-project/vllm-omni", "Simple Unit Test", {"inside": [".buildkite/scripts/simple_test.sh"]}),
    Label("vllm-project/vllm-omni", "Test"),
]

# The first pattern that fits a plan's reason names its kind.
REASONS = {
    "holds the count against": "its script fixes the count",
    "after its tests|may publish|the hook ": "something after its tests, or a plugin, may publish",
    "cannot be read": "a plugin runs its tests",
    r"`(srun )?julia ": "Julia's runner, which needs `exec` and a list of its tests",
    r"`make |Makefile is not in": "a `make` target, whose Makefile the data lacks",
    "could be a test or set-up|not a script in the checkout": "other commands or scripts that cannot be read",
}
_TWO_TESTS = "def test_one(): pass\ndef test_two(): pass\n"


def plans_of(path: Path, settings: dict[str, object] | None = None) -> list[StepPlan]:
    """At two shards, or for a step with a setting of `shards_itself` at any other count than its own."""
    file = Path("settings-for-the-benchmark.yml")
    file.write_text(yaml.safe_dump(settings or {}))
    shards = 3 if "shards_itself" in str(settings) else 2
    return Workspace(pipelines=(path,), shards=shards, settings=file).plan().plans


def add_stand_in_tests(plans: list[StepPlan]) -> None:
    """The data has no test files. Each file that a pytest call names is made, and each folder gets two."""
    for plan in plans:
        for command in plan.step.commands:
            for call in command.calls:
                for target in call.targets or ["tests"]:
                    _add_tests_at(command.folder.locate(file_of(target)))


def _add_tests_at(path: Path) -> None:
    if path.is_absolute() or ".." in path.parts:
        return
    files = [path] if path.suffix == ".py" else [path / "test_a.py", path / "test_b.py"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_TWO_TESTS)


def label_of(project: str, plan: StepPlan) -> Label | None:
    for label in LABELS:
        if label.project == project and re.search(label.pattern, plan.step.label):
            return label
    return None


def outcome(path: Path, plan: StepPlan, label: Label) -> tuple[str, StepPlan]:
    if _is_sharded(plan):
        return AS_IT_IS, plan
    added = []
    settings: dict[str, object] = {}
    if label.setting and (plan.step.count > 1 or not label.only_if_parallel):
        added += label.setting
        settings = {"steps": {plan.step.key: label.setting}}
        plan = _planned_again(plan, path, settings)
    if _is_sharded(plan):
        return (f"with one setting: `{added[0]}`" if len(added) == 1 else "not at all: it needs two settings"), plan
    for pattern, kind in REASONS.items():
        if re.search(pattern, plan.reason or ""):
            return f"not at all: {kind}", plan
    return f"not at all: {plan.reason}", plan


def _planned_again(plan: StepPlan, path: Path, settings: dict[str, object]) -> StepPlan:
    add_stand_in_tests(plans_of(path, settings))
    return next(each for each in plans_of(path, settings) if each.step.key == plan.step.key)


def _is_sharded(plan: StepPlan) -> bool:
    return plan.writable and plan.count > 1


def faults_in(path: Path) -> list[str]:
    """The findings of `check`, and the steps that stay at one shard with no reason."""
    faults = [f"{path}: {finding.message}" for finding in Workspace(pipelines=(path,)).check().findings]
    workspace = Workspace(pipelines=(path,), shards=2)
    plans = workspace.plan().plans
    workspace.rewrite(plans, workspace.write_options)  # It raises if an edit cannot be proved, and saves nothing.
    for plan in plans:
        if not _is_sharded(plan) and not plan.reason:
            faults.append(f"{path}: {plan.step.key} has no reason")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--steps", action="store_true", help="Also list each test step.")
    options = parser.parse_args()
    source = options.data.resolve() / "other-pipelines"
    with (source / "sources.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))

    outcomes: Counter[str] = Counter()
    faults = []
    steps = 0
    for row in rows:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(_writable_copy(source / row["repo"].replace("/", "+"), Path(scratch)))
            path = Path(row["path"])
            faults += faults_in(path)
            add_stand_in_tests(plans_of(path))
            faults += faults_in(path)
            for plan in plans_of(path):
                steps += 1
                if label := label_of(row["repo"], plan):
                    found, last_plan = outcome(path, plan, label)
                    outcomes[found] += 1
                    if options.steps:
                        print(f"{row['repo']}\t{plan.step.key}\t{found}\t{last_plan.reason or ''!r}")
            os.chdir(source)

    print(f"{len(rows)} files, {steps} steps, {outcomes.total()} test steps\n\n| Outcome | Test steps |\n|---|--:|")
    for found, count in sorted(outcomes.items(), key=lambda item: (item[0].startswith("not"), -item[1])):
        print(f"| {found} | {count} |")
    if faults:
        sys.exit("\n".join(faults))


def _writable_copy(project: Path, scratch: Path) -> Path:
    copy = Path(shutil.copytree(project, scratch / "project"))
    for path in [copy, *copy.rglob("*")]:
        path.chmod(0o755)
    return copy


if __name__ == "__main__":
    main()
