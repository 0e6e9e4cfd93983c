"""The core stands without its features, and any set of modules can be joined into one file."""

import ast
from collections import defaultdict

from shardplan.pipeline.bundle import runtime_files
from tests.runtime.step import ALL, PLANS, passed, ran

PACKAGE = "runtime/shardplan_runtime/"
CORE = set("collection environment job manifest ownership plans plugin recorder selection session".split())
ON_DEMAND = ("coverage", "no_coverage_reports", "own_files", "ranks", "reports", "share/", "snapshots", "tox_plugin")


def modules():
    for path, text in runtime_files().items():
        if path.endswith(".py"):
            yield path.removeprefix(PACKAGE).removesuffix(".py"), ast.parse(text)


def own_imports(module):
    return [node for node in ast.walk(module) if isinstance(node, ast.ImportFrom) and node.level]


def test_the_core_imports_no_feature():
    imported = {node.module for name, module in modules() if name in CORE for node in own_imports(module)}
    assert imported == CORE - {"plugin"}


def test_a_plan_of_whole_files_runs_without_the_features_that_it_does_not_use(step):
    for path in runtime_files():
        if path.removeprefix(PACKAGE).startswith(ON_DEMAND):
            (step.checkout / PLANS / path).unlink()
    assert ran(passed(step.build())) == ALL


def test_a_session_that_lacks_a_feature_runs_nothing_and_fails_its_job(step):
    (step.checkout / PLANS / PACKAGE / "ranks.py").unlink()
    job = step.shard(0, "RANK=0 WORLD_SIZE=2 pytest tests || true")
    assert (job.status, job.ran) == (78, []), job


def test_a_top_level_name_means_one_thing_in_every_module():
    meanings = defaultdict(set)
    for name, module in modules():
        for node in own_imports(module):
            assert node.module and not any(alias.asname for alias in node.names), name
        for node in module.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                meanings[node.name].add(name)
            elif isinstance(node, ast.Assign):
                meanings[ast.unparse(node.targets[0])].add(name)
            elif isinstance(node, ast.AnnAssign):
                meanings[ast.unparse(node.target)].add(name)
            elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                for alias in node.names:
                    meanings[alias.asname or alias.name].add(f"from {getattr(node, 'module', 'the top')}")
    assert {name: places for name, places in meanings.items() if len(places) > 1} == {}
