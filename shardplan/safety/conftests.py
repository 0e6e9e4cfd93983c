"""A conftest.py that acts on the result of its session. In a cut command, that is the result of one shard."""

import ast
from collections.abc import Collection, Iterator

from shardplan.config import matches
from shardplan.model.command import Command
from shardplan.model.step import Obstacle, Step
from shardplan.safety.advice import EVERY_SHARD, add_to_settings
from shardplan.safety.effects.python_code import parse_python
from shardplan.safety.effects.scope import read_script
from shardplan.safety.index import conftests_of

_HOOK = "pytest_sessionfinish"
_RESULTS = ("exitstatus", "testsfailed")
_ONLY_REPORTS = ("print", "write_line", "write_sep", "debug", "info", "warning", "error")


def conftest_obstacles(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    for command in cut:
        for conftest in conftests_of(command):
            name = conftest.as_posix()
            if not matches(name, step.settings.setup) and _acts_on_the_result(read_script(conftest) or ""):
                why = f"{name} acts on the session's result in {_HOOK}, which would be that of one shard"
                advice = add_to_settings(step, name, EVERY_SHARD)
                yield Obstacle(command.line, f"{why}. If that does no harm: {advice}")


def _acts_on_the_result(code: str) -> bool:
    module = parse_python(code) if _HOOK in code else None
    if module is None:
        return False
    for hook in module.body:
        if isinstance(hook, ast.FunctionDef) and hook.name == _HOOK:
            nodes = [node for statement in hook.body for node in ast.walk(statement)]
            return any(map(_asks_for_the_result, nodes)) and any(map(_acts, nodes))
    return False


def _asks_for_the_result(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and any(name in ast.unparse(node.test) for name in _RESULTS)


def _acts(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] not in _ONLY_REPORTS
