"""Finds the code in a conftest or plugin that judges a whole pytest session, of which a shard has only a part.

It reads the files that pytest would load, and imports nothing. The job checks that it finds the same code there.
What ends a session must be shown to only print or clean up. Other code must be shown to go by the session's totals.
"""

from __future__ import annotations

import ast
import builtins
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shardplan.commands.texts import parse_python, remembered
from shardplan.runtime.surprises import possible_judges

SETTING = "harmless_hooks"

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_MAX_BYTES = 4 << 20
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_MARK = re.compile(r"(\w+\.)?mark\.")
_ENDS_A_SESSION = re.compile(r"pytest_(sessionfinish|terminal_summary|unconfigure|runtestloop|testnodedown)\b")
_LISTS_PLUGINS = re.compile(r"""(?s)\bpytest_plugins\b[^=\n]*=\s*([\[(].*?[\])]|["'][^\n]*)""")
_MAY_BE_A_PLUGIN = re.compile(r"def pytest_|pytest_plugins|\bfixture\b.*\n\s*(async )?def |syrupy")
_WORDS_OF_A_PLUGIN = ("pytest_", "fixture", "syrupy")  # They spare most files the slower search.
_RUNS_AT_EXIT = ("atexit.register", "add_cleanup")
_MOVES_SNAPSHOTS = ("get_location", "get_file_basename", "_get_file_basename")
_STATUS = {"exitstatus", "testsfailed", "testscollected", "shouldfail", "shouldstop"}
_RESULT = {"exitstatus", "testsfailed", "stats"}
_STOPS = re.compile(r"(pytest\.(exit|fail)|sys\.exit|os\._exit|exit|quit)")
_THE_STATUS = re.compile(r"(int\()?[\w.]*exitstatus\)?")
_NOTHING_COLLECTED = re.compile(r"[\w.]*exitstatus (==|is) (5|[\w.]*NO_TESTS_COLLECTED)")
_FAILED = re.compile(r"[\w.]*(exitstatus|testsfailed)( (!=|>) (0|[\w.]*OK)| == (1|[\w.]*TESTS_FAILED))?")
_EMPTY = re.compile(r"\[\]|\{\}|(\w+\.)?(list|dict|set|deque|Counter|OrderedDict)\(\)|(\w+\.)?defaultdict\(.*\)")
_READS_THE_ITEMS = re.compile(r"session\.(items|testscollected)\b")
_CHANGES_THE_ITEMS = re.compile(
    r"session\.items(\[.*\])? [-+]?= |del \S*session\.items|session\.items\.(remove|pop|clear|sort|rev)"
)

_PURE_BUILTINS = set(dir(builtins)) - {"eval", "exec", "open", "setattr", "__import__"}
_PURE_METHODS = {*dir(str), *dir(list), *dir(dict), *dir(set), "decode"}
_PURE_IMPORTS = re.compile(
    r"(os\.(path|environ|listdir|walk|scandir)|sys\.std(out|err)|json\.(dumps|loads?)|shutil\.(which|disk_usage)|pathlib|time"
    r"|datetime|math|re|logging|warnings|gc|textwrap|collections|statistics|itertools|operator|platform|glob|traceback"
    r"|pprint|contextlib|typing|tabulate|rich|psutil|tracemalloc|asyncio\.(run|sleep|gather)|sqlite3)\b"
)
_LOOKS_OR_PRINTS = re.compile(
    r"(get|has|is_|read|iter|with_|print)\w*|\w*memory_\w+|exists|r?glob|resolve|absolute|expanduser|joinpath|relative_to"
    r"|stat|total_seconds|strftime|isoformat|most_common|poll|group|match|search|device_count|active_children|cursor"
    r"|write_(line|sep)|add_(row|column)|line|sep|section|ensure_newline|flush|debug|info|warn(ing)?|error|exception|critical"
)
_CLEANS_UP = re.compile(
    r"(close|stop|kill|terminate|shutdown|clean|tear_?down|destroy|dispose|remove|delete|drop|rm|unlink|clear|reset|restore"
    r"|undo|disconnect|unregister|cancel|quit|wait|empty_cache|synchronize|barrier|commit|rollback)"
    r"(up|tree|dirs?|all|pg)?([_A-Z]\w+)?"
)
_EMPTIES_A_TABLE = re.compile(r"""(?i)f?["'](drop|delete|truncate) [^;]*;?["']""")
# An assertion that a server has stopped well holds on every shard or on none.
_ABOUT_AN_ENDING = re.compile(r"returncode|exit|status_code|(is_alive|poll|wait|stop|close|shutdown)\(")
_TERMINAL = re.compile(r"terminal|reporter|std(out|err)|\b_?(tw|tr)\.")
_HARMLESS_PROGRAM = re.compile(
    r"(rm|rmdir|p?kill|killall|echo|df|nvidia-smi|docker\b[^;&|]* (rm|stop|kill|down|prune|ps|logs))\b[^;&|>]*"
)


class Judge(NamedTuple):
    path: Path
    name: str  # Of the hook, fixture or other function.
    why: str  # It completes a sentence about that function.
    acts_on_success: bool = False  # It may act outside pytest on a good result, as by publishing.
    may_fail: bool = True  # It may fail the run, or set its status.


class _Import(NamedTuple):
    module: str  # With the leading dots of a relative import.
    name: str  # Empty where the module itself is meant.


class Source:
    """One Python file."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        self._folder = path.parent

    @cached_property
    def _module(self) -> ast.Module | None:
        return parse_python(self.text)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self._module)) if self._module else []

    @cached_property
    def statements(self) -> list[ast.AST]:
        """At any depth. They are far fewer than all its nodes."""
        return _with_inner_statements(self.body, into_functions=True)

    @property
    def body(self) -> list[ast.stmt]:
        return self._module.body if self._module else []

    @cached_property
    def watched(self) -> list[tuple[str, str]]:
        """The name and digest of all that a job compares with its plan."""
        return list(possible_judges(self.text)) if self._module else []

    @cached_property
    def may_be_a_plugin(self) -> bool:
        return bool(any(word in self.text for word in _WORDS_OF_A_PLUGIN) and _MAY_BE_A_PLUGIN.search(self.text))

    @cached_property
    def listed_plugins(self) -> list[str]:
        return re.findall(r"[\w.]+", " ".join(_LISTS_PLUGINS.findall(self.text)))

    @cached_property
    def functions(self) -> list[_Function]:
        return [node for node in self.statements if isinstance(node, _Function)]

    def functions_named(self, name: str) -> list[_Function]:
        """A file that lacks the name need not be parsed."""
        return [function for function in self.functions if function.name == name] if name in self.text else []

    @cached_property
    def imports(self) -> dict[str, _Import]:
        found = {}
        for node in self.statements:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    found[alias.asname or alias.name] = _Import(alias.name, "")
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                for alias in node.names:
                    name = alias.name.replace("*", "")
                    found[alias.asname or name or f"*{module}"] = _Import(module, name)
        return found

    @cached_property
    def called(self) -> list[str]:
        """All that it calls, and so every class of which it makes an object."""
        return sorted({ast.unparse(node.func) for node in self.nodes if isinstance(node, ast.Call)})

    @cached_property
    def _packages(self) -> set[str]:
        """The first name in each `import a.b`."""
        return {name.partition(".")[0] for name in self.imports if "." in name}

    def full_name(self, called: str) -> str | None:
        """A dotted name with its import spelled out. None if it starts with no import."""
        first, dot, rest = called.partition(".")
        if first in self.imports:
            module, name = self.imports[first]
            return _joined(module, name) + dot + rest
        return called if first in self._packages else None

    def imported(self, module: str, root: Path) -> Source | None:
        """The checkout's own module of this name, as a folder above this file would provide it."""
        return _imported(self._folder, module, root)

    def imported_files(self, root: Path) -> Iterator[Source]:
        for module, name in self.imports.values():
            found = self.imported(_joined(module, name), root) or self.imported(module, root)
            if found:
                yield found


@remembered
def imported_plugins(source: Source, root: Path) -> list[Source]:
    """The files that it imports, and that may have hooks or fixtures."""
    return [other for other in source.imported_files(root) if other.may_be_a_plugin]


@remembered
def _imported(home: Path, module: str, root: Path) -> Source | None:
    level = len(module) - len(module.lstrip("."))
    above, with_src = _import_roots(home, root)
    return module_in(above[level - 1 : level] if level else with_src, module.lstrip("."))


@remembered
def _import_roots(home: Path, root: Path) -> tuple[list[Path], list[Path]]:
    """The checkout's folders from `home` upwards, and the same followed by each one's `src`."""
    above = [folder for folder in (home, *home.parents) if folder.is_relative_to(root)]
    return above, [*above, *filter(Path.is_dir, (folder / "src" for folder in above))]


@remembered
def _names_in(folder: Path) -> set[str]:
    """Most imports are of no file here, which this shows without a look for each."""
    try:
        return {path.name.removesuffix(".py") for path in folder.iterdir()}
    except OSError:
        return set()


def _joined(module: str, name: str) -> str:
    return module + name if module.endswith(".") or not name else f"{module}.{name}"


def module_in(folders: Iterable[Path], module: str) -> Source | None:
    package = module.partition(".")[0]
    for folder in folders:
        if package and package not in _names_in(folder):
            continue
        place = folder.joinpath(*module.split("."))
        for path in (place / "__init__.py", Path(f"{place}.py")):
            if found := read_source(path):
                return found
    return None


@remembered
def read_source(path: Path) -> Source | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return Source(path, file.read(_MAX_BYTES).decode("utf-8-sig", errors="replace"))
    except OSError:
        return None


class _Act(NamedTuple):
    code: str
    is_a_verdict: bool  # It fails the run or sets its status. Any other is a call that may do anything.
    conditions: tuple[str, ...]
    depth: int  # How many calls lead to it.


class _Reading:
    """All that some code does beyond printing and cleaning up, with the checkout's functions that it calls."""

    def __init__(self, source: Source, root: Path, code: Iterable[ast.AST]) -> None:
        self.acts: list[_Act] = []
        self.names: set[str] = set()
        self._root = root
        self._depth = 0
        self._followed: set[ast.AST] = set()
        self._block(source, code, ())

    def _block(self, source: Source, code: Iterable[ast.AST], conditions: tuple[str, ...]) -> None:
        for node in code:
            if isinstance(node, ast.If):
                self._block(source, [node.test], conditions)
                self._block(source, node.body, (*conditions, ast.unparse(node.test)))
                self._block(source, node.orelse, (*conditions, f"not ({ast.unparse(node.test)})"))
                continue
            if isinstance(node, (ast.Name, ast.Attribute)):
                self.names.add(_last_name(node))
            if isinstance(node, (ast.Assert, ast.Raise)) or _sets_the_status(node):
                self._add(node, conditions, is_a_verdict=True)
            elif isinstance(node, ast.Call):
                self._call(source, node, conditions)
            self._block(source, ast.iter_child_nodes(node), conditions)

    def _add(self, node: ast.AST, conditions: tuple[str, ...], *, is_a_verdict: bool) -> None:
        # A shard has that status only if the whole command selects no test.
        if not any(map(_NOTHING_COLLECTED.fullmatch, conditions)):
            self.acts.append(_Act(ast.unparse(node), is_a_verdict, conditions, self._depth))

    def _call(self, source: Source, call: ast.Call, conditions: tuple[str, ...]) -> None:
        called = ast.unparse(call.func)
        imported = source.full_name(called)
        if _STOPS.fullmatch(imported or called):
            if not _passes_the_status_on(source, call):
                self._add(call, conditions, is_a_verdict=True)
            return
        functions = _definitions(source, self._root, imported or called)
        for home, function in functions:
            if function not in self._followed:
                self._followed.add(function)
                self._depth += 1
                self._block(home, function.body, conditions)
                self._depth -= 1
        if not functions and not _is_harmless(call, called, imported):
            self._add(call.func, conditions, is_a_verdict=called.rpartition(".")[2].startswith("assert_"))


@remembered
def _definitions(source: Source, root: Path, called: str) -> list[tuple[Source, _Function]]:
    """The checkout's functions that a call may mean. `called` has its import spelled out."""
    owner, _, name = called.rpartition(".")
    # An imported object's method is looked for in the module that it came from.
    for module in (owner if owner.strip(".") else f"{owner}.", owner.rpartition(".")[0]):
        if owner and module and (home := source.imported(module, root)):
            return [(home, function) for function in home.functions_named(name)]
    found = [(source, function) for function in source.functions_named(name)]
    if owner and name not in _PURE_METHODS and not source.full_name(called):
        found += _methods(_classes_made(source, root), name)
    return found


@remembered
def _classes_made(source: Source, root: Path) -> list[tuple[Source, str]]:
    return _classes(source, root, source.called)


def _classes(source: Source, root: Path, called: Iterable[str]) -> list[tuple[Source, str]]:
    """The file and name of each that is one of the checkout's classes."""
    found = []
    for spelled in called:
        module, _, name = (source.full_name(spelled) or spelled).rpartition(".")
        if name[:1].isupper():
            home = source.imported(module if module.strip(".") else f"{module}.", root) if module else source
            if home:
                found.append((home, name))
    return found


def _methods(classes: Iterable[tuple[Source, str]], method: str) -> Iterator[tuple[Source, _Function]]:
    for home, name in classes:
        functions = home.functions_named(method) if f"def {method}" in home.text else []
        for node in home.statements if functions else []:
            if isinstance(node, ast.ClassDef) and node.name == name:
                yield from ((home, function) for function in functions if function in node.body)


def _passes_the_status_on(source: Source, call: ast.Call) -> bool:
    """A hook may keep pytest's status under another name, and exit with it later."""
    given = [ast.unparse(argument) for argument in call.args]
    kept_as = _last_name(call.args[0]) if call.args else ""
    if kept_as and kept_as != "exitstatus":
        stores = [node for node in source.nodes if _last_name(node) == kept_as and _is_stored(node)]
        values = [node.value for node in source.nodes if kept_as in map(_last_name, _targets(node))]  # type: ignore[attr-defined]
        given = [ast.unparse(value) for value in values] if len(values) == len(stores) else []
    return any(map(_THE_STATUS.fullmatch, given)) and all(_THE_STATUS.fullmatch(text) or text == "0" for text in given)


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", "") or getattr(node, "id", "")


def _sets_the_status(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in _STATUS


def _is_harmless(call: ast.Call, called: str, imported: str | None) -> bool:
    name = (imported or called).rpartition(".")[2]
    if isinstance(call.func, ast.Lambda):
        return True  # Its body is read in its place.
    if name == "open":
        given = [*call.args[called == "open" :][:1], *(word.value for word in call.keywords if word.arg == "mode")]
        return all(ast.unparse(mode) in ("'r'", "'rb'", "'rt'") for mode in given)
    if imported is None and called == name:
        return name in _PURE_BUILTINS
    if imported is None or "(" in called:
        if name in _PURE_METHODS or (name == "write" and _TERMINAL.search(called)):
            return True
    elif imported.startswith(("subprocess.", "os.system")):
        texts = [node.value for word in call.args[:1] for node in ast.walk(word) if isinstance(node, ast.Constant)]
        return bool(_HARMLESS_PROGRAM.fullmatch(" ".join(map(str, texts))))
    elif imported.startswith(("requests.", "httpx.")):
        return False
    elif _PURE_IMPORTS.match(imported) and not name.startswith(("write", "touch", "rename", "symlink")):
        return True
    given = [*call.args, *(word.value for word in call.keywords)]
    if name == "execute":
        return bool(given and _EMPTIES_A_TABLE.fullmatch(ast.unparse(given[0])))
    # What is told the result may act on it, whatever its name.
    is_told_the_result = any(_last_name(node) in _RESULT for value in given for node in ast.walk(value))
    return bool(_LOOKS_OR_PRINTS.fullmatch(name) or (_CLEANS_UP.fullmatch(name) and not is_told_the_result))


@remembered
def judges_in(source: Source, root: Path) -> list[Judge]:
    """`root` holds the modules whose functions are followed."""
    return list(_judges_in(source, root))


def _judges_in(source: Source, root: Path) -> Iterator[Judge]:
    if not source.statements and (hook := _ENDS_A_SESSION.search(source.text)):
        yield Judge(source.path, hook[0], "is in a file that this Python cannot parse")
    kept = _with_inner_statements(source.body, into_functions=False)
    kept += filter(_sets_an_attribute, source.statements)
    tallies = _tallies(kept, lambda: source.nodes)
    for name, code in _endings(source):
        reading = _Reading(source, root, code)
        if reading.acts:
            why = f"runs as a session ends, and is not seen to only print or clean up (`{_start(reading.acts[0])}`)"
            may_fail = any(act.is_a_verdict for act in reading.acts)
            yield Judge(source.path, name, why, _acts_on_success(reading, tallies), may_fail)
    for function in source.functions:
        if unseen := _sees_only_a_part(source, root, function):
            yield Judge(source.path, function.name, unseen)
        elif judge := _goes_by_totals(source, root, function, tallies):
            yield judge


def _with_inner_statements(body: list[ast.stmt], *, into_functions: bool) -> list[ast.AST]:
    found: list[ast.AST] = list(body)
    for statement in found:
        if into_functions or not isinstance(statement, _Function):
            for block in _BLOCKS:
                found += getattr(statement, block, ())
    return found


def _decorators_of(function: _Function) -> str:
    """A mark's arguments are a test's data, and may be any text."""
    return " ".join(text for text in map(ast.unparse, function.decorator_list) if not _MARK.match(text))


def _endings(source: Source) -> Iterator[tuple[str, list[ast.AST]]]:
    """The code that runs when a session ends, by the name that it goes by."""
    for function in source.functions:
        decorators = _decorators_of(function)
        hook_names = [function.name, *re.findall(r"specname='(\w+)'", decorators)]
        if any(map(_ENDS_A_SESSION.fullmatch, hook_names)):
            yield function.name, list(function.body)
        elif function.name == "pytest_cmdline_main":
            yield function.name, _after_the_yield(function)
        elif "atexit.register" in decorators:
            yield function.name, list(function.body)
    may_run_at_exit = "atexit" in source.text or "add_cleanup" in source.text
    for node in source.nodes if may_run_at_exit else source.statements:
        if isinstance(node, ast.Assign) and _ENDS_A_SESSION.fullmatch(_last_name(node.targets[0])):
            yield _last_name(node.targets[0]), [ast.Call(node.value, [], [])]
        elif isinstance(node, ast.Call) and node.args:
            called = ast.unparse(node.func)
            if (source.full_name(called) or called).endswith(_RUNS_AT_EXIT):
                yield _last_name(node.args[0]) or "lambda", [ast.Call(node.args[0], node.args[1:], node.keywords)]


def _sees_only_a_part(source: Source, root: Path, function: _Function) -> str | None:
    """For the few functions that a shard cannot show the whole session to."""
    name = function.name
    if name in _MOVES_SNAPSHOTS and "syrupy" in source.text:
        return "moves snapshots, so a shard cannot tell which are unused"
    if name in ("pytest_collection", "pytest_runtestloop") and _READS_THE_ITEMS.search(ast.unparse(function)):
        return "reads `session.items` when it holds only a shard's part"
    if name == "pytest_deselected" and any(act.is_a_verdict for act in _Reading(source, root, function.body).acts):
        return "may fail a shard for the tests that it leaves to others"
    if name.startswith("test") and _asks_for_the_result(function):
        return "asks how other tests have ended"
    return None


def _asks_for_the_result(function: _Function) -> bool:
    names = set(map(_last_name, ast.walk(function)))
    return "testsfailed" in names or ("stats" in names and "terminalreporter" in ast.unparse(function))


def _goes_by_totals(source: Source, root: Path, function: _Function, tallies: set[str]) -> Judge | None:
    """For a fixture, and for a hook that runs with each test."""
    decorators = _decorators_of(function)
    is_a_hook = function.name.startswith("pytest_runtest")
    if not is_a_hook and "fixture" not in decorators:
        return None
    if "session.items" in source.text and _CHANGES_THE_ITEMS.search(ast.unparse(function)):
        return Judge(source.path, function.name, "changes `session.items` once tests run")
    if re.search(r"scope='(session|package)'", decorators):
        teardown = _Reading(source, root, _teardown_of(source, root, function))
        own = list(ast.walk(function))
        if teardown.acts and teardown.names & (_RESULT | tallies | _tallies(own, own.copy)):
            why = f"acts on what the whole session did, in its teardown (`{_start(teardown.acts[0])}`)"
            return Judge(source.path, function.name, why, _acts_on_success(teardown, set()))
        for act in teardown.acts:
            if _may_judge_all_tests(act):
                return Judge(source.path, function.name, f"judges the session in its teardown (`{_start(act)}`)")
    if not is_a_hook and not tallies:
        return None
    reading = _Reading(source, root, function.body)
    for act in reading.acts:
        asked = " ".join((*act.conditions, act.code))
        is_a_threshold = act.is_a_verdict and reading.names & tallies and (is_a_hook or re.search(r" [<>]=? ", asked))
        if is_a_threshold or (is_a_hook and re.search(r"\b(testsfailed|testscollected|session\.items)\b", asked)):
            return Judge(source.path, function.name, f"goes by the session's other tests (`{_start(act)}`)")
    return None


def _may_judge_all_tests(act: _Act) -> bool:
    """Tests reach what a session fixture checks through mocks, files and clocks too, so any check may be of them.

    Code that is several calls away is the project's own, and checks its own state.
    """
    if not act.is_a_verdict or act.depth > 1:
        return False
    passes_an_error_on = act.code.startswith("raise") and not act.conditions
    return not passes_an_error_on and not _ABOUT_AN_ENDING.search(" ".join((*act.conditions, act.code)))


def _teardown_of(source: Source, root: Path, function: _Function) -> list[ast.AST]:
    """With the end of each of the checkout's context managers that holds the `yield`."""
    code = [*_after_the_yield(function), *_finalizers(function)]
    for block in ast.walk(function):
        if isinstance(block, ast.With) and any(isinstance(node, ast.Yield) for node in ast.walk(block)):
            for item in block.items:
                called = ast.unparse(getattr(item.context_expr, "func", item.context_expr))
                for _, manager in _definitions(source, root, source.full_name(called) or called):
                    code += _after_the_yield(manager)
                for _, method in _methods(_classes(source, root, [called]), "__exit__"):
                    code += method.body
    return code


def _after_the_yield(function: _Function) -> list[ast.AST]:
    nodes = list(ast.walk(function))
    places = [(node.lineno, node.col_offset) for node in nodes if isinstance(node, ast.Yield)]
    statements = [node for node in nodes if isinstance(node, ast.stmt)] if places else []
    return [node for node in statements if (node.lineno, node.col_offset) > min(places)]


def _finalizers(function: _Function) -> Iterator[ast.AST]:
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and _last_name(node.func) == "addfinalizer" and node.args:
            yield ast.Call(node.args[0], [], [])


def _sets_an_attribute(node: ast.AST) -> bool:
    return any(isinstance(target, ast.Attribute) for target in _targets(node))


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign) and node.value:
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []


def _tallies(statements: list[ast.AST], scope: Callable[[], list[ast.AST]]) -> set[str]:
    """The names that start empty, or at nought and are then changed. Tests may add to them."""
    found = set()
    at_nought = set()
    for statement in statements:
        for name in map(_last_name, _targets(statement)):
            given = statement.value  # type: ignore[attr-defined]
            value = "" if isinstance(given, ast.BinOp) else ast.unparse(given)  # A long sum nests too deep.
            if _EMPTY.fullmatch(value):
                found.add(name)
            elif value in ("0", "0.0", "False", "True"):
                at_nought.add(name)
    if at_nought:
        stores = Counter(_last_name(node) for node in scope() if _is_stored(node))
        found.update(name for name in at_nought if stores[name] > 1)
    return found - {""}


def _acts_on_success(reading: _Reading, tallies: set[str]) -> bool:
    outcomes = {name for name in tallies if re.search(r"(?i)fail|pass|result|outcome|error|ok|green", name)}
    calls = [act for act in reading.acts if not act.is_a_verdict and not any(map(_FAILED.fullmatch, act.conditions))]
    return bool(calls and reading.names & (_RESULT | outcomes))


def _start(act: _Act) -> str:
    return textwrap.shorten(act.code, 80, placeholder=" ...")
