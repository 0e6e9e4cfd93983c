"""What the checkout shows of pytest's test files. They are parsed, never imported."""

import ast
import configparser
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from shardplan.model import spell

_DEFAULT_PATTERNS = ("test_*.py", "*_test.py")
_FOLDERS_NOT_SEARCHED = (".*", "build", "dist", "node_modules", "venv", "__pycache__", "site-packages")
_CONFIG_SECTIONS = {"pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}
# A mark that makes one test rely on another's having run, or on their order.
_TIES_TESTS = re.compile(r"mark\.(dependency|order|run|xdist_group)\b")
_TEST_FUNCTION = re.compile(r"\bdef (test\w*)")
_LARGEST_FILE_PARSED = 4 << 20
# For a list of parameters that only running the file would show. It is about the median of such lists in public suites.
_COMPUTED_CASES = 20


def configured(folder: Path, option: str) -> list[str]:
    """The words of an option in the configuration that pytest would find from this folder."""
    for place in (folder, *folder.parents):
        for name, section in _CONFIG_SECTIONS.items():
            text = text_of(place / name)
            if section not in text:
                continue
            config = configparser.ConfigParser(interpolation=None, strict=False)
            try:
                config.read_string(text)
            except configparser.Error:
                continue
            if config.has_section(section):
                return config.get(section, option, fallback="").split()
        # Python 3.10 has no TOML reader, so the table is read as text.
        _, table, rest = text_of(place / "pyproject.toml").partition("[tool.pytest")
        if table:
            value = re.search(rf"""(?m)^{option}\s*=\s*(\[[^\]]*\]|["'].*)""", rest)
            return " ".join(re.findall(r"""["']([^"']*)["']""", value[1])).split() if value else []
    return []


def test_files_under(top: Path, start: Path, *also: str) -> Iterator[str]:
    """The files that pytest, started in `start`, would find in `top`, and any named `also`, relative to `top`."""
    patterns = [*(configured(start, "python_files") or _DEFAULT_PATTERNS), *also]
    not_searched = [*_FOLDERS_NOT_SEARCHED, *configured(start, "norecursedirs")]
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not _matches(parent, name, not_searched)]
        for name in names:
            if name.endswith(".py") and _matches(parent, name, patterns):
                yield Path(parent, name).relative_to(top).as_posix()


def _matches(folder: str, name: str, patterns: Iterable[str]) -> bool:
    """As in pytest, a pattern with a slash is for the end of the path, and any other is for the name."""
    for pattern in patterns:
        if "/" in pattern and fnmatchcase(Path(folder, name).absolute().as_posix(), f"*/{pattern}"):
            return True
        if fnmatchcase(name, pattern):
            return True
    return False


def has_tied_tests(path: Path) -> bool:
    return bool(_TIES_TESTS.search(text_of(path)))


def function_names(path: Path) -> set[str]:
    """The names of the file's test functions and methods."""
    return set(_TEST_FUNCTION.findall(text_of(path)))


def tests_in(path: Path) -> dict[str, int]:
    """Each function's cases, as far as the text shows them. A list that is worked out when it runs gets a guess."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(text_of(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    return _Counter(module).cases_in(module.body)


class _Counter:
    def __init__(self, module: ast.Module) -> None:
        self._classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
        self._values: dict[str, ast.expr] = {}
        for node in module.body:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._values[node.targets[0].id] = node.value

    def cases_in(self, body: list[ast.stmt]) -> dict[str, int]:
        cases = {}
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
                cases[node.name] = self._parameter_sets(node.decorator_list)
            elif isinstance(node, ast.ClassDef) and self._is_collected(node):
                sets = self._parameter_sets(node.decorator_list)
                for name, count in self.cases_in(self._with_inherited(node)).items():
                    cases[spell(node.name, name)] = sets * count
        return cases

    @staticmethod
    def _is_collected(node: ast.ClassDef) -> bool:
        """Any class with a base may be a unittest.TestCase, whatever its name."""
        return node.name.startswith("Test") or bool(node.bases)

    def _with_inherited(self, own: ast.ClassDef) -> list[ast.stmt]:
        """The class's body, with the methods of its bases in this file."""
        members: dict[object, ast.stmt] = {}
        lineage = [own]
        for node in lineage:
            for member in node.body:
                if node is own or not isinstance(member, ast.ClassDef):
                    members.setdefault(getattr(member, "name", member), member)
            for base in node.bases:
                parent = self._classes.get(getattr(base, "id", ""))
                if parent and parent not in lineage:
                    lineage.append(parent)
        return list(members.values())

    def _parameter_sets(self, decorators: list[ast.expr]) -> int:
        sets = 1
        for decorator in decorators:
            is_parametrize = isinstance(decorator, ast.Call) and getattr(decorator.func, "attr", "") == "parametrize"
            if is_parametrize and isinstance(decorator, ast.Call) and len(decorator.args) > 1:
                sets *= self._length(decorator.args[1])
        return sets

    def _length(self, values: ast.expr) -> int:
        if isinstance(values, ast.Name):
            values = self._values.get(values.id, values)
        if isinstance(values, ast.List | ast.Tuple | ast.Set):
            return len(values.elts) or 1
        is_range = isinstance(values, ast.Call) and getattr(values.func, "id", "") == "range"
        if is_range and isinstance(values, ast.Call) and len(values.args) == 1:
            stop = getattr(values.args[0], "value", None)
            return max(stop, 1) if isinstance(stop, int) else _COMPUTED_CASES
        return _COMPUTED_CASES


def text_of(path: Path) -> str:
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return file.read(_LARGEST_FILE_PARSED).decode(errors="replace")
    except OSError:
        return ""
