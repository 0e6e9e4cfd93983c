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

_LISTS_FILES = re.compile(r"\b(walk|listdir|scandir|iterdir|r?glob)\(")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


def only_reports(judge: Judge, shipped_plugins: Collection[Path]) -> bool:
    """A plugin that the project ships must work in any session, as every installed plugin is taken to."""
    return judge.path in shipped_plugins and not judge.may_fail and not judge.acts_on_success


def sees_one_file(judge: Judge, calls: Sequence[TestCall], code: str) -> bool:
    """Where each session is of one file, a fixture sees on that file's shard all that it saw unsharded.

    `code` is the shell that makes the calls.
    """
    if judge.acts_on_success or not _fixture_of(judge):
        return False
    for call in calls:
        targets = [target for target in call.targets if not _holds_options(target, code)]
        if len(targets) != 1 or not _is_one_file(targets[0], code):
            return False
    return bool(calls)


def only_finds_leftover_files(judge: Judge) -> bool:
    """Whether all that a fixture asserts is how the files after its session compare with those before it.

    What all the tests leave behind, some shard's tests do. Any allowance, such as 1 MB, then holds for each shard.
    """
    fixture = _fixture_of(judge)
    if judge.acts_on_success or not fixture:
        return False
    listing = {function.name for function in _functions_in(judge.path) if _LISTS_FILES.search(ast.unparse(function))}
    from_before: set[str] = set()  # The variables that the first listing went into.
    has_yielded = False
    for statement in fixture.body:
        text = ast.unparse(statement)
        names = _names_in(statement.test if isinstance(statement, ast.Assert) else statement)
        if isinstance(statement, ast.Assign):
            lists_files = bool(names & listing or _LISTS_FILES.search(text))
            if (lists_files and not has_yielded) or names & from_before:
                from_before.update(map(ast.unparse, statement.targets))
        elif isinstance(statement, ast.Assert):
            if has_yielded and not names & from_before:
                return False
        elif text.startswith("yield"):
            has_yielded = True
        elif has_yielded and ("rmtree(" not in text or re.search(r"\b(assert|raise|fail)\b", text)):
            return False
    return has_yielded and bool(from_before)


def _names_in(code: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


def _functions_in(path: Path) -> list[ast.FunctionDef]:
    module = parse_python(text_of(path))
    return [node for node in module.body if isinstance(node, ast.FunctionDef)] if module else []


def _fixture_of(judge: Judge) -> ast.FunctionDef | None:
    for function in _functions_in(judge.path):
        if function.name == judge.name and "fixture" in " ".join(map(ast.unparse, function.decorator_list)):
            return function
    return None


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
