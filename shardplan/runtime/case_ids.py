"""Files that a plan parts: which of their tests stay together, since they have state or ids that differ by agent.

Invariant: the answer rests on the tests' source and on the shape of the ids, so every agent gives the same one.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from .collection import Test
from .definitions import DEFINITIONS
from .session import Feature

_ABSOLUTE_PATH = re.compile(r"(?<![\w./])/+[\w.]")
# The modules and builtins through which code learns where, when or by whom it is run. A set's order differs too.
_KNOWS_THE_AGENT = frozenset(
    "__file__ __import__ cuda datetime faker frozenset getpass glob hash id multiprocessing open os pathlib platform "
    "psutil random secrets set shutil socket subprocess sys tempfile time uuid".split()
)


class PartedFiles(Feature):
    def ties(self, tests: list[Test], parted: list[Test]) -> Iterator[list[Test]]:
        import pytest  # The planner imports this module, and has no pytest.

        functions = defaultdict(list)
        for test in parted:
            if test.inside != test.function:
                functions[test.path, test.function].append(test)
        for cases in functions.values():
            if _ids_may_differ([case.item for case in cases]):
                yield cases
        # The parts of a file that is no Python module, such as a notebook's cells, may have state in common.
        files = defaultdict(list)
        for test in tests:
            if test.path.suffix != ".py" or not test.item.getparent(pytest.Module):
                files[test.path].append(test)
        yield from files.values()


def _ids_may_differ(items: Sequence[Any]) -> bool:
    """`items` are the cases of one function."""
    definitions = {(item.parent, getattr(item, "originalname", "")) for item in items}
    if len(definitions) > 1 or not hasattr(items[0], "callspec"):
        return True  # A plugin has named them, by rules that we do not know.
    ids = [item.name for item in items]
    if has_positional_ids(ids) or any(map(_ABSOLUTE_PATH.search, ids)):
        return True
    return _labels_a_set(items[0]) or _made_on_the_agent(items[0])


def has_positional_ids(ids: Sequence[str]) -> bool:
    """Ids such as `arg0` and `arg1` name a place in a list, which another process may fill in another order."""
    words = {word for case in ids for word in re.split(r"[-\[\]]", case.partition("[")[2])}
    return any(
        word.endswith("0") and word[:-1] + "1" in words and re.search(r"\D0$", word)
        for word in words
        if "." not in word
    )


def _labels_a_set(item: Any) -> bool:
    """A list of ids is given by position, and a set has none."""
    for mark in item.iter_markers("parametrize"):
        has_set = any(isinstance(value, (set, frozenset)) for value in (*mark.args, *mark.kwargs.values()))
        if has_set and isinstance(mark.kwargs.get("ids"), (list, tuple)):
            return True
    return False


def _made_on_the_agent(item: Any) -> bool:
    unexplained = set(item.callspec.params)
    for mark in item.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        unexplained.difference_update(re.findall(r"\w+", str(names)))
    places = [(str(item.path), name) for name in item.listnames()]
    functions = [item.function]
    for name in sorted(unexplained):
        fixtures = [each for each in item._fixtureinfo.name2fixturedefs.get(name, ()) if each.params is not None]
        # Before pytest 8, values from a `pytest_generate_tests` hook are held in a fixture of pytest's own.
        if all(fixture.func.__module__.startswith("_pytest.") for fixture in fixtures):
            return True
        functions += [fixture.func for fixture in fixtures]
    try:
        for function in map(inspect.unwrap, functions):
            places.append((function.__code__.co_filename, function.__code__.co_name))
        return any(_words_of_file(file).parameters_know_the_agent(name) for file, name in places)
    except (AttributeError, OSError, SyntaxError, ValueError):
        return True


@cache
def _words_of_file(file: str) -> _WordsOfFile:
    return _WordsOfFile(ast.parse(Path(file).read_bytes()))


class _WordsOfFile:
    """Which words of one file rest on which others."""

    def __init__(self, module: ast.Module) -> None:
        self._rests_on: dict[str, set[str]] = defaultdict(set)
        self._in_parameters: dict[str, set[str]] = defaultdict(set)  # By the function or class that has them.
        self._read(module.body)
        for node in ast.walk(module):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                for alias in node.names:
                    origin = f"{getattr(node, 'module', '')}.{alias.name}"
                    self._rests_on[alias.asname or alias.name].update(origin.split("."))

    def parameters_know_the_agent(self, definition: str) -> bool:
        reached: set[str] = set()
        pending = [*self._in_parameters[definition], *self._in_parameters[""]]
        while pending:
            word = pending.pop()
            if word not in reached:
                reached.add(word)
                pending += self._rests_on[word]
        return not reached.isdisjoint(_KNOWS_THE_AGENT)

    def _read(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            words = _words_in(statement)
            if isinstance(statement, DEFINITIONS):
                self._rests_on[statement.name] |= words
                for decorator in statement.decorator_list:
                    self._note_parameters(statement.name, decorator)
            else:
                for name in _changed_by(statement):
                    self._rests_on[name] |= words
                if "pytestmark" in words:
                    self._note_parameters("", statement)
            if isinstance(statement, ast.ClassDef):
                self._read(statement.body)

    def _note_parameters(self, definition: str, mark: ast.AST) -> None:
        words = _words_in(mark)
        if words.isdisjoint({"skipif", "xfail"}) or "parametrize" in words:
            self._in_parameters[definition] |= words


def _words_in(code: ast.AST) -> set[str]:
    words = set()
    for node in ast.walk(code):
        if isinstance(node, ast.Name):
            words.add(node.id)
        elif isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, (ast.Set, ast.SetComp)):
            words.add("set")
    return words


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    """The names that it assigns to, and those that it may fill, as `CASES.append(...)` does."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield from _words_in(node.value)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            yield from _words_in(node.value.func)
