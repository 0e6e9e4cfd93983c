"""The two files that a job gets: the core stands alone, and notices each feature that it lacks."""

import ast
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest

from shardplan.pipeline.joining import FEATURES, runtime_files
from tests.harness import REPOSITORY
from tests.runtime.step import PLANS, SOURCE, passed


@pytest.fixture
def joined(tmp_path):
    """A folder with the runtime of no feature, of each alone, and of all."""
    for features in [[], list(FEATURES), *([name] for name in FEATURES)]:
        folder = tmp_path / (features[0] if len(features) == 1 else str(len(features)))
        folder.mkdir()
        for name, text in runtime_files(features).items():
            (folder / name).write_text(text)
    return tmp_path


def test_the_core_is_short_enough_to_read():
    lines = "".join(runtime_files([]).values()).splitlines()
    assert len(lines) < 1600 and max(map(len, lines)) <= 120


def test_it_passes_a_projects_ruff_and_lacks_no_name(joined):
    pytest.importorskip("ruff")
    calls = ["check --ignore-noqa --select F821,F401"]
    for options in ("--line-length 60 --target-version py314", "--line-length 200 --target-version py38"):
        calls += [f"format --check {options}", f"check --select E,F,I,UP,B {options}"]
    for call in calls:
        done = subprocess.run([sys.executable, "-m", "ruff", *call.split(), "--isolated", "--no-cache", joined], capture_output=True, text=True)  # fmt: skip
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_shell_passes_shellcheck(joined):
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    done = subprocess.run(["shellcheck", "0/runtime.sh", f"{len(FEATURES)}/runtime.sh"], cwd=joined, capture_output=True, text=True)  # fmt: skip
    assert done.returncode == 0, done.stdout


def test_a_plan_that_needs_a_feature_which_the_runtime_lacks_runs_nothing(step):
    step.entry["features"] = ["ties"]
    job = step.shard(0, "pytest tests || true")
    assert (job.status, job.ran) == (78, []) and "`ties`" in job.output and "balance --write" in job.output, job
    job = step.run(f"{SOURCE}\nif ! shardplan_skips c1 0; then echo it >>$RAN; fi", **step.index(0))
    assert (job.status, job.ran) == (78, []) and "balance --write" in job.output, job


@pytest.mark.parametrize(
    ("feature", "command", "test", "plugins"),
    [
        ("ties", "pytest tests", "@pytest.mark.order(1)\ndef test_1(): pass", []),
        ("ties", "pytest tests -n 1", "@pytest.mark.xdist_group\ndef test_1(): pass", ["xdist.plugin"]),
        ("snapshots", "pytest tests", "def test_1(snapshot): pass", ["syrupy"]),
        ("ranks", "RANK=0 WORLD_SIZE=2 pytest tests", "", []),
        ("reruns", "pytest --lf tests", "", []),
        ("reruns", "pytest tests/test_b.py -k nothing || pytest tests", "", []),
        ("coverage", "pytest --cov tests", "", ["pytest_cov.plugin"]),
        ("docker", "docker run image pytest tests", "", []),
    ],
)
def test_a_session_that_needs_what_the_plan_did_not_know_runs_nothing(step, feature, command, test, plugins):
    step.use(*plugins)
    step.tests("b", test)
    step.write("bin/docker", "#!/bin/sh\necho container >>$RAN")
    step.env["PATH"] = f"{step.checkout}/bin:{step.env['PATH']}"
    job = step.shard(0, f"{command} || true")
    assert (job.status, job.ran) == (78, []) and f"lacks the feature `{feature}`" in job.output, job


def test_the_checkouts_copy_is_not_collected(step):
    passed([step.shard(0, f"pytest --doctest-modules tests {PLANS}")])


def test_a_top_level_name_means_one_thing_in_every_module():
    meanings = defaultdict(set)
    for path in (REPOSITORY / "shardplan/runtime").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                meanings[node.name].add(path)
            elif isinstance(node, ast.Assign):
                meanings[ast.unparse(node.targets[0])].add(path)
            elif isinstance(node, ast.AnnAssign):
                meanings[ast.unparse(node.target)].add(path)
            elif isinstance(node, ast.ImportFrom) and node.level:
                assert node.module and not any(alias.asname for alias in node.names), path
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    meanings[alias.asname or alias.name].add(f"from {getattr(node, 'module', 'the top')}")
    assert {name: places for name, places in meanings.items() if len(places) > 1} == {}
