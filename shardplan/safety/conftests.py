"""A conftest.py that acts once its session has passed. That says nothing of the other shards."""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from shardplan.config import matches
from shardplan.model.command import Command
from shardplan.model.step import Obstacle, Step
from shardplan.safety.advice import EVERY_SHARD, add_to_settings
from shardplan.safety.effects.python_code import parse_python
from shardplan.safety.effects.scope import read_script
from shardplan.safety.index import conftests_of

_HOOK = "pytest_sessionfinish"
_RESULTS = ("exitstatus", "testsfailed")
_ASKS_FOR_SUCCESS = re.compile(r"(==| is|(?<!not) in) [(\[{]?(0\b|[\w.]*\bOK\b)|\bnot [\w.]*(exitstatus|testsfailed)")
_ONLY_REPORTS = ("print", "write_line", "write_sep", "debug", "info", "warning", "error")


def conftest_obstacles(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    """The first test relies on no other, so it is safe while it stays whole."""
    first_user: dict[Path, Command] = {}
    for command in (*cut, *step.tests[1:]):
        if any("pytest" in word for call in command.effects.runner_calls for word in call.words):
            for conftest in conftests_of(command):
                first_user.setdefault(conftest, command)
    for conftest, command in first_user.items():
        name = conftest.as_posix()
        if not matches(name, step.settings.setup) and _acts_on_success(read_script(conftest) or ""):
            why = f"{name} acts in {_HOOK} once its tests have passed, while another shard's may fail"
            advice = add_to_settings(step, name, EVERY_SHARD)
            yield Obstacle(command.line, f"{why}. If that does no harm: {advice}")


def _acts_on_success(code: str) -> bool:
    module = parse_python(code) if _HOOK in code else None
    if module is None:
        return False
    for hook in module.body:
        if isinstance(hook, ast.FunctionDef) and hook.name == _HOOK:
            nodes = [node for statement in hook.body for node in ast.walk(statement)]
            return any(_runs_on_success(node, nodes) for node in nodes if isinstance(node, ast.If))
    return False


def _runs_on_success(branch: ast.If, whole_hook: list[ast.AST]) -> bool:
    """Whether the `if` asks for the result, and lets something act only on a good one."""
    question = ast.unparse(branch.test)
    if not any(name in question for name in _RESULTS):
        return False
    on_success = branch.body if _ASKS_FOR_SUCCESS.search(question) else branch.orelse
    nodes = [node for statement in on_success for node in ast.walk(statement)]
    if on_success is branch.orelse and isinstance(branch.body[-1], ast.Return):
        nodes += [node for node in whole_hook if getattr(node, "lineno", 0) > branch.body[-1].lineno]
    return any(map(_acts, nodes))


def _acts(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] not in _ONLY_REPORTS
