"""What the checkout shows of the test files that a call runs. They are parsed or searched, and never imported."""

import ast
import glob
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from shardplan.commands.texts import parse_ini, parse_python, remembered, without_braces
from shardplan.commands.texts import text_of as text_of
from shardplan.model import Folder, TestCall, file_of, spell

_DEFAULT_PATTERNS = ("test_*.py", "*_test.py")
_FOLDERS_NOT_SEARCHED = (".*", "build", "dist", "node_modules", "venv", "__pycache__", "site-packages")
_CONFIG_SECTIONS = {"pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}
_KNOWN_ONLY_IN_THE_JOB = re.compile(r"[$`]|^@")  # A variable, a substitution or a file of arguments.
_MOST_SPELLINGS = 1000

# A mark that makes one test rely on another's having run, or on their order.
_TIES_TESTS = re.compile(r"mark\.(dependency|order|run|xdist_group)\b")
_TEST_FUNCTION = re.compile(r"\bdef (test\w*)")
_ACROSS_FILES = re.compile(r"""scope\s*=\s*["'](session|package)["']""")
_ACROSS_TESTS = re.compile(r"""scope\s*=\s*["'](module|class)["']|def (setUp(Class|Module)|setup_(class|module))\b""")
# For a list of parameters that only running the file would show. It is about the median of such lists in public suites.
_COMPUTED_CASES = 20


def is_visible(folder: Folder, call: TestCall) -> bool:
    """Whether the checkout holds what the call runs, so that a file's absence means that it was deleted."""
    if call.by_package:
        return False
    if not call.targets:
        return bool(files_under(folder.path, folder.path))
    return all(exists(folder, file_of(target)) for target in call.targets)


def exists(folder: Folder, name: str) -> bool:
    return os.path.exists(folder.place_of(name))  # noqa: PTH110, it is asked of every file of every step


def selected_files(folder: Folder, call: TestCall) -> list[str]:
    """The files that the call is sure to run, sorted, as the command spells them."""
    if not call.is_pytest:
        # Folders are left out, since only the runner knows which of their files are tests.
        return sorted({path for path in call.targets if folder.locate(path).is_file()})
    if call.filtered or not call.is_certain:
        return []  # A filter may leave any file empty.
    return sorted(_files_of(folder, call, call.targets))


def possible_files(folder: Folder, call: TestCall) -> list[str]:
    """For a call that can be cut, those too that a filter or the configuration may leave out."""
    if not call.can_be_cut or not call.is_certain:
        return []
    if not call.by_package:
        targets = call.targets or _paths_in_own_config(folder, call)
        return sorted(_files_of(folder, call, likely_targets(folder, targets)))
    found = set()
    for target in map(file_of, call.targets):
        # They are named from the import root, so the names also fit an installed copy.
        found |= _files_of(_import_root(folder, target), call, [target, f"{target}.py"])
    return sorted(found)


def tests_in(folder: Folder, call: TestCall, file: str) -> dict[str, int]:
    """About how many cases each test function has, by its name within the file."""
    if not call.can_be_cut:
        return {}
    if call.by_package:
        folder = _import_root(folder, file)
    module = parse_python(text_of(folder.locate(file)))
    return _Counter(module).cases_in(module.body) if module else {}


def function_names(path: Path) -> set[str]:
    """The names of the file's test functions and methods."""
    return set(_TEST_FUNCTION.findall(text_of(path)))


def must_stay_whole(folder: Folder, call: TestCall, file: str) -> bool:
    """A notebook's cells, and tests that are tied by marks, run in one process and in their order."""
    return not call.can_be_cut or _runs_in_order(folder.locate(file))


@remembered
def _runs_in_order(path: Path) -> bool:
    return path.suffix != ".py" or bool(_TIES_TESTS.search(text_of(path)))


def shares_fixtures(folder: Folder, call: TestCall, file: str, *, across_files: bool) -> bool:
    """Whether the file's tests can see a fixture that outlives a test or, with `across_files`, a file."""
    if not call.can_be_cut:
        return False
    path = folder.locate(file)
    texts = [] if across_files else [text_of(path)]
    for place in path.absolute().parents:
        texts.append(text_of(place / "conftest.py"))
        if (place / ".git").exists():
            break
    pattern = _ACROSS_FILES if across_files else _ACROSS_TESTS
    return any(map(pattern.search, texts))


def default_options(folder: Folder, call: TestCall) -> str:
    """The options that the project's configuration adds to a call that can be cut."""
    return " ".join(_configured(folder.path, "addopts")) if call.can_be_cut else ""


def likely_targets(folder: Folder, targets: Sequence[str]) -> list[str]:
    """Guesses the paths that the shell will give pytest.

    A variable on its own may hold options, so it stands for the default paths only if there is no other target.
    """
    patterns = [known for known in map(_known_start, targets) if known]
    paths = []
    for pattern in patterns or _configured(folder.path, "testpaths") or ["."]:
        for spelling in islice(without_braces(pattern), _MOST_SPELLINGS):
            if glob.has_magic(spelling):
                paths += glob.glob(spelling, root_dir=folder.path, recursive=True)  # noqa: PTH207, it may be absolute
            else:
                paths.append(spelling)
    return paths


@remembered
def files_under(top: Path, start: Path, *also: str) -> list[str]:
    """The files that pytest, started in `start`, would find in `top`, and any named `also`, relative to `top`."""
    patterns = [*(_configured(start, "python_files") or _DEFAULT_PATTERNS), *also]
    not_searched = [*_FOLDERS_NOT_SEARCHED, *_configured(start, "norecursedirs")]
    found = []
    for parent, folders, names in os.walk(top):
        inside = parent.removeprefix(str(top)).strip(os.sep).replace(os.sep, "/")
        folders[:] = [name for name in folders if not _matches(parent, name, not_searched)]
        for name in names:
            if name.endswith(".py") and _matches(parent, name, patterns):
                found.append(f"{inside}/{name}" if inside else name)
    return found


def _files_of(folder: Folder, call: TestCall, targets: Iterable[str]) -> set[str]:
    found = set()
    for path in map(file_of, targets):
        if folder.locate(path).is_file():
            found.add(path)
            continue
        for name in files_under(folder.locate(path), folder.path):
            file = posixpath.normpath(f"{path}/{name}")
            if not call.leaves_out(file):
                found.add(file)
    return found


def _paths_in_own_config(folder: Folder, call: TestCall) -> list[str]:
    """The `testpaths` of the file that `-c` names."""
    config = parse_ini(text_of(folder.locate(call.config))) if call.config else None
    return config.get("pytest", "testpaths", fallback="").split() if config else []


def _import_root(folder: Folder, path: str) -> Folder:
    package = path.partition("/")[0]
    return folder.entered("src") if folder.locate(f"src/{package}").is_dir() else folder


def _known_start(target: str) -> str:
    """The target's path, or the folder that precedes a variable in it."""
    path = file_of(target)
    if unknown := _KNOWN_ONLY_IN_THE_JOB.search(path):
        return path[: unknown.start()].rpartition("/")[0]
    return path


def _matches(folder: str, name: str, patterns: Iterable[str]) -> bool:
    """As in pytest, a pattern with a slash is for the end of the path, and any other is for the name."""
    for pattern in patterns:
        if "/" in pattern and fnmatchcase(Path(folder, name).absolute().as_posix(), f"*/{pattern}"):
            return True
        if fnmatchcase(name, pattern):
            return True
    return False


@remembered
def _configured(folder: Path, option: str) -> list[str]:
    """The words of an option in the configuration that pytest would find from this folder."""
    for place in (folder, *folder.parents):
        for name, section in _CONFIG_SECTIONS.items():
            text = text_of(place / name)
            if section in text and (config := parse_ini(text)) and config.has_section(section):
                return config.get(section, option, fallback="").split()
        # Python 3.10 has no TOML reader, so the table is read as text.
        _, table, rest = text_of(place / "pyproject.toml").partition("[tool.pytest")
        if table:
            value = re.search(rf"""(?m)^{option}\s*=\s*(\[[^\]]*\]|["'].*)""", rest)
            return " ".join(re.findall(r"""["']([^"']*)["']""", value[1])).split() if value else []
    return []


class _Counter:
    """Counts a file's cases, as far as its text shows them."""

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
            # Any class with a base may be a unittest.TestCase, whatever its name.
            elif isinstance(node, ast.ClassDef) and (node.name.startswith("Test") or node.bases):
                sets = self._parameter_sets(node.decorator_list)
                for name, count in self.cases_in(self._with_inherited(node)).items():
                    cases[spell(node.name, name)] = sets * count
        return cases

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
            match decorator:
                case ast.Call(func=ast.Attribute(attr="parametrize"), args=[_, values, *_]):
                    sets *= self._length(values)
        return sets

    def _length(self, values: ast.expr) -> int:
        if isinstance(values, ast.Name):
            values = self._values.get(values.id, values)
        match values:
            case ast.List() | ast.Tuple() | ast.Set():
                return len(values.elts) or 1
            case ast.Call(func=ast.Name(id="range"), args=[ast.Constant(value=int(stop))]):
                return max(stop, 1)
        return _COMPUTED_CASES
