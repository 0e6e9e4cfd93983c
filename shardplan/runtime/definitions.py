"""What a test file's source says of its tests. The planner and a smaller job must read it alike."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .plans import digest_of

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAKES_ANY_NAME = re.compile(r"\b(globals|locals|vars)\(\)|(?<!\.)\b(setattr|exec)\(")


class FileOfTests:
    def __init__(self, path: Path) -> None:
        try:
            self._text = path.read_text(encoding="utf-8-sig", errors="replace")
            self._body = ast.parse(self._text).body
        except (OSError, SyntaxError, ValueError, RecursionError):
            self._text = "globals()"  # It may define anything.
            self._body = []

    def star_imports(self) -> list[str]:
        imports = [node for node in _statements(self._body) if isinstance(node, ast.ImportFrom)]
        return ["." * node.level + (node.module or "") for node in imports if node.names[0].name == "*"]

    def may_define(self, scopes: list[str]) -> bool:
        """Under any condition. Libraries such as ddt add a number, and more, to the name of a function or class."""
        if _MAKES_ANY_NAME.search(self._text):
            return True
        body = self._body
        for scope in scopes:
            nodes = [node for node in _statements(body) if _binds(node, scope)]
            if not all(isinstance(node, ast.ClassDef) for node in nodes):
                return True
            if not nodes:
                return False
            body = [inner for node in nodes for inner in getattr(node, "body", ())]
        return True

    def digest_of_skips(self, function: str) -> str:
        """Of the text that may skip a test: its decorators, and the statements with `skip` in it and around it."""
        found: list[ast.AST] = []
        body = self._body
        for scope in [*function.split("::")[1:], ""]:
            statements = list(_statements(body))
            simple = [node for node in statements if not hasattr(node, "body") and not _is_an_import(node)]
            found += [node for node in simple if re.search("(?i)skip|pytestmark", self._text_of(node))]
            own = [node for node in statements if isinstance(node, DEFINITIONS) and _binds(node, scope)]
            found += [decorator for node in own for decorator in node.decorator_list]
            body = [inner for node in own for inner in node.body]
        # A formatter changes nothing that is left.
        return digest_of(re.findall(r"\w+|[<>!]", " ".join(map(self._text_of, found))))

    def _text_of(self, node: ast.AST) -> str:
        lines = _lines_of(self._text)[getattr(node, "lineno", 1) - 1 : getattr(node, "end_lineno", 0)]
        return " ".join(line.partition(" # ")[0] for line in lines)


@cache
def _lines_of(text: str) -> list[str]:
    return text.split("\n")


def _statements(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """Those of one scope, whatever `if` or `try` they are under."""
    pending: list[ast.AST] = list(reversed(body))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*DEFINITIONS, ast.expr)):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _is_an_import(node: ast.AST) -> bool:
    return isinstance(node, (ast.Import, ast.ImportFrom))


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, DEFINITIONS):
        return bool(re.fullmatch(rf"{node.name}(_\d.*)?", name))
    if isinstance(node, ast.ImportFrom):
        return any(name == (each.asname or each.name) for each in node.names)
    targets = node.targets if isinstance(node, ast.Assign) else []
    return any(getattr(inner, "id", None) == name for target in targets for inner in ast.walk(target))
