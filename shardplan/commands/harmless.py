"""When the evidence says that each shard may run a pytest hook or fixture that keeps its command whole.

These only make `harmless_hooks` a proposal. The command stays whole until the setting is there.
"""

import ast
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from shardplan.commands.judges import Judge
from shardplan.commands.texts import parse_python, text_of
from shardplan.model import TestCall

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


def only_reports(judge: Judge, shipped_plugins: Collection[Path]) -> bool:
    """A plugin that the project ships must work in any session, as every installed plugin is taken to."""
    return judge.path in shipped_plugins and not judge.may_fail and not judge.acts_on_success


def sees_one_file(judge: Judge, calls: Sequence[TestCall], code: str) -> bool:
    """Where each session is of one file, a fixture sees on that file's shard all that it saw unsharded.

    `code` is the shell that makes the calls.
    """
    if judge.acts_on_success or not _is_a_fixture(judge):
        return False
    for call in calls:
        targets = [target for target in call.targets if not _holds_options(target, code)]
        if len(targets) != 1 or not _is_one_file(targets[0], code):
            return False
    return bool(calls)


def _is_a_fixture(judge: Judge) -> bool:
    module = parse_python(text_of(judge.path))
    for node in module.body if module else []:
        if isinstance(node, ast.FunctionDef) and node.name == judge.name:
            return "fixture" in " ".join(map(ast.unparse, node.decorator_list))
    return False


def _holds_options(word: str, code: str) -> bool:
    variable = _VARIABLE.fullmatch(word)
    values = re.findall(rf"\b{variable[1]}=(\S*)", code) if variable else []
    return bool(values) and all(re.fullmatch(r"""["']?(-[\w=-]+)?["']?""", value) for value in values)


def _is_one_file(word: str, code: str) -> bool:
    variable = _VARIABLE.fullmatch(word)
    if not variable:
        return word.endswith(".py") and not re.search(r"[*?$]", word)
    loops = re.findall(rf"\bfor {variable[1]} in ([^;\n]*)", code)
    return bool(loops) and all(re.search(r"\*\w*\.py\b", words) for words in loops) and f"{variable[1]}=" not in code
