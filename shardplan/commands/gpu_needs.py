"""Reads from a test file, without importing it, the most GPUs that any of its tests declares.

The answer only ever becomes a proposal. A file gets none unless it declares a number, and each that it has is known.
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from shardplan.commands.judges import Source, read_source
from shardplan.commands.texts import remembered
from shardplan.commands.wrappers import launches_in
from shardplan.model import CodeLine, Command, Step

# The kinds of parallelism multiply. A total stands alone.
_KINDS = {
    "tensor": re.compile(r"tensor_(model_)?parallel_size|tp_size|tp"),
    "pipeline": re.compile(r"pipeline_(model_)?parallel_size|pp_size|pp"),
    "data": re.compile(r"data_parallel_size|dp_size|dp"),
    "context": re.compile(r"prefill_context_parallel_size|pcp_size|pcp"),
    "total": re.compile(r"(num|n|min|required)_gpus|world_size|nprocs|nproc_per_node|ep_size"),
    # Such as `prefiller_tp_size`. It may be that of one of several engines, whose GPUs add up.
    "part": re.compile(r"\w+_(parallel_size|[tpd]p_size|world_size)"),
}
# It spares most files a parse.
_MAY_DECLARE = re.compile(r"(?i)parallel.size|p_size|gpu|world_size|nproc|device_count")
_OPTION = re.compile(r"(?<![\w-])--?([a-z_-]+)(?:[= ](\S*))?")
_COUNTS_DEVICES = re.compile(r"\w*device_count\w*|num_gpus_available")
# Such as `multi_gpu_test(4)` and `mark.gpus(4)`, and `set_device(3)`, which counts from 0.
_TAKES_A_COUNT = re.compile(r"(?i)\w*gpu\w*")
_TAKES_AN_INDEX = re.compile(r"set_device\w*|device|cuda")
_HOLDS_A_COUNT = re.compile(r"(?i)\w*?(?:gpus?_?(\d{1,2})|(?<![a-z\d])x?(\d{1,2})_?gpus?)")
_ASKS_FOR_FIXTURES = ("usefixtures", "getfixturevalue")
_HAS_NO_TESTS = ("object", "ABC", "TestCase", "IsolatedAsyncioTestCase")
_NAMES_A_DEVICE = re.compile(r"cuda:([1-9]\d{0,2})")
# These choose GPUs, or tests by the GPUs, or hand the work to another program, in ways that no number shows.
_OUT_OF_SIGHT = re.compile(
    r"_VISIBLE_DEVICES|device_control_env_var|\b(max_gpus|single_gpu_only|subprocess|placement_group)\b|import \*"
)
_SAYS_IT_ON_THE_LINE = re.compile(r"(?i)_VISIBLE_DEVICES|\b(tp|dp|pp|world)[_-]size|parallel[_-]size|-n ?(\d|auto)")
_MOST_STEPS_BACK = 6  # From a name to its value, as through a helper's parameter to its callers.

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Declared(NamedTuple):
    gpus: int
    evidence: CodeLine  # The line with the largest number.


class _Unknown(Exception):
    """The file has a number of GPUs that only running it would show."""


class _Number(NamedTuple):
    value: int
    line: int  # Where it is spelled out.


class _Count(NamedTuple):
    kind: str
    gpus: int
    code: CodeLine


def may_be_read_for_gpus(step: Step, command: Command) -> bool:
    """False where the command, and not its files, may decide how many GPUs it uses."""
    texts = [*command.texts, *step.env, *(each.text for each in step.commands if each.role == "setup")]
    return not launches_in(command.effects) and not any(map(_SAYS_IT_ON_THE_LINE.search, texts))


@remembered
def declared_gpus(path: Path) -> Declared | None:
    source = read_source(path.absolute())
    if source is None or not source.path.is_relative_to(Path.cwd()) or _OUT_OF_SIGHT.search(source.text):
        return None
    if not _MAY_DECLARE.search(source.text):
        return None
    own = _file_of(source)
    most = None
    try:
        for name, statements in own.definitions.items():
            if name.lower().startswith("test"):
                counts = []
                for file, code in own.reached_from(statements):
                    counts += _counts_in(file, code, file is own)
                if counts and (most is None or _gpus_of(counts) > most.gpus):
                    most = Declared(_gpus_of(counts), max(counts, key=lambda count: count.gpus).code)
    except (_Unknown, RecursionError):
        return None
    # A helper's default is no word of this file's, and a test that is imported was not read.
    has_own_word = most is not None and Path(most.evidence.file).absolute() == source.path
    return most if has_own_word and not any(name.lower().startswith("test_") for name in source.imports) else None


def _gpus_of(counts: list[_Count]) -> int:
    largest: dict[str, int] = defaultdict(lambda: 1)
    for kind, gpus, _ in counts:
        largest[kind] = max(largest[kind], gpus)
    return max(largest.pop("total", 1), math.prod(largest.values()))


@lru_cache(maxsize=4096)
def _kind_of(name: object) -> str | None:
    word = str(name).lower().replace("-", "_")
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(word)), None)


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Call):
        return _last_name(node.func)
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


@remembered
def _file_of(source: Source) -> "_File":
    return _File(source)


@remembered
def _counts_in(file: "_File", code: ast.AST, has_the_tests: bool) -> list[_Count]:
    return list(file.counts_in(code, has_the_tests=has_the_tests))


@remembered
def _names_in(code: ast.AST) -> tuple[list[str], list[str]]:
    """Those that it uses, and those of its parameters, which may be fixtures."""
    nodes = list(ast.walk(code))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    parameters = [node.arg for node in nodes if isinstance(node, ast.arg)]
    for node in nodes:
        if isinstance(node, ast.Call) and _last_name(node) in _ASKS_FOR_FIXTURES:
            parameters += [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
    return sorted(used), parameters


class _File:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._parent = {child: node for node in source.nodes for child in ast.iter_child_nodes(node)}
        # Its top-level statements, by the names that they define. Those that every test meets are under no name.
        self.definitions: dict[str, list[ast.AST]] = {}
        for statement in source.body:
            for name in self._names_defined_by(statement):
                self.definitions.setdefault(name, []).append(statement)

    def reached_from(self, statements: list[ast.AST]) -> Iterator[tuple["_File", ast.AST]]:
        """A test, and the helpers, constants and fixtures that it names, here or elsewhere among the tests."""
        conftests = [read_source(folder / "conftest.py") for folder in self.source.path.parents]
        fixtures = [_file_of(each) for each in conftests if each and each.path.is_relative_to(Path.cwd())]
        pending = [(self, statement) for statement in (*statements, *self.definitions.get("", ()))]
        pending += [(each, code) for each in fixtures for code in each.definitions.get("", ())]
        seen = set()
        while pending:
            file, code = pending.pop()
            if code in seen:
                continue
            seen.add(code)
            yield file, code
            names, parameters = _names_in(code)
            for name in names:
                pending += file._defining(name)
            for name in parameters if file is self or file in fixtures else ():
                pending += [(each, code) for each in (self, *fixtures) for code in each.definitions.get(name, ())]

    def counts_in(self, code: ast.AST, *, has_the_tests: bool) -> Iterator[_Count]:
        """Raises _Unknown, but only for the file with the tests. Others mostly pass on what that gives them."""
        for node in ast.walk(code):
            try:
                for kind, (gpus, line) in self._declared_at(node, follows_calls=has_the_tests):
                    text = self.source.text.split("\n")[line - 1].strip()
                    yield _Count(kind, gpus, CodeLine(text, self.source.path.relative_to(Path.cwd()).as_posix(), line))
            except _Unknown:
                if has_the_tests:
                    raise

    def _names_defined_by(self, statement: ast.stmt) -> list[str]:
        if isinstance(statement, _Function | ast.ClassDef):
            is_for_all = "autouse" in " ".join(map(ast.unparse, statement.decorator_list))
            return ["" if is_for_all or statement.name == "pytest_generate_tests" else statement.name]
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            stored = [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and _is_stored(node)]
            return ["" if name == "pytestmark" else name for name in stored] or [""]
        is_for_a_script = isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
        return [] if is_for_a_script else [""]

    def _defining(self, name: str) -> list[tuple["_File", ast.AST]]:
        if name in self.source.imports and name not in self.definitions:
            module, original = self.source.imports[name]
            other = self.source.imported(module, Path.cwd())
            top = Path.cwd() / self.source.path.relative_to(Path.cwd()).parts[0]
            # The product's own packages mostly pass on what a test gives them.
            if other and (other.path.is_relative_to(top) or not other.path.with_name("__init__.py").exists()):
                return [(_file_of(other), code) for code in _file_of(other).definitions.get(original, ())]
        return [(self, code) for code in self.definitions.get(name, ())]

    def _declared_at(self, node: ast.AST, *, follows_calls: bool) -> Iterator[tuple[str, _Number]]:
        """Each kind and number that this one node gives."""
        steps_back = _MOST_STEPS_BACK if follows_calls else 0
        for name, value in self._bindings_at(node):
            kind = _kind_of(name)
            if kind == "part":
                raise _Unknown
            if kind:
                yield kind, self._largest(value, steps_back)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            for index in _NAMES_A_DEVICE.findall(node.value):
                yield "total", _Number(int(index) + 1, node.lineno)
        elif isinstance(node, ast.Name | ast.Attribute) and _COUNTS_DEVICES.fullmatch(_last_name(node)):
            yield "total", self._least_devices(node, steps_back)
        elif isinstance(node, ast.Attribute) and (digits := _HOLDS_A_COUNT.fullmatch(node.attr)):
            yield "total", _Number(int(digits[1] or digits[2]), node.lineno)
        elif isinstance(node, ast.Call):
            yield from (("total", number) for number in self._passed_by_place(node, steps_back))
        elif isinstance(node, ast.ClassDef) and self._may_inherit_unread_tests(node):
            raise _Unknown

    def _may_inherit_unread_tests(self, own: ast.ClassDef) -> bool:
        unread = [name for name in map(_last_name, own.bases) if name not in _HAS_NO_TESTS and not self._defining(name)]
        return own.name.startswith("Test") and bool(unread)

    def _passed_by_place(self, call: ast.Call, steps_back: int) -> Iterator[_Number]:
        """A call that is named for GPUs may take anything, so only a decorator's argument must be known."""
        name = _last_name(call)
        is_a_decorator = call in getattr(self._parent[call], "decorator_list", ())
        for value in call.args:
            is_a_number = isinstance(value, ast.Constant) and type(value.value) is int
            if _TAKES_A_COUNT.fullmatch(name) and (is_a_number or is_a_decorator):
                yield self._largest(value, steps_back)
            elif _TAKES_AN_INDEX.fullmatch(name) and is_a_number and self._largest(value, 0).value:
                yield _Number(self._largest(value, 0).value + 1, value.lineno)

    def _bindings_at(self, node: ast.AST) -> Iterator[tuple[object, ast.AST | None]]:
        """The names that it gives a value, each with that value. None stands for one that is given elsewhere."""
        match node:
            case ast.keyword(arg=name, value=value):
                yield name, value
            case ast.Dict(keys=keys, values=values):
                yield from (
                    (key.value, value) for key, value in zip(keys, values, strict=True) if isinstance(key, ast.Constant)
                )
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
                yield name, self._assigned_to(node)
            case ast.Subscript(slice=ast.Constant(value=name), ctx=ast.Store()):
                yield name, self._assigned_to(node)
            case ast.arg(arg=name):
                yield name, node
            case ast.FunctionDef(name=name) if _kind_of(name):  # A property or a fixture.
                yield from ((name, each.value) for each in ast.walk(node) if isinstance(each, ast.Return))
            case ast.Constant(value=str(text)) if not isinstance(self._parent[node], ast.Expr):
                for name, word in _OPTION.findall(text):
                    yield name, ast.Constant(word, lineno=node.lineno) if word else self._after(node)

    def _assigned_to(self, target: ast.AST) -> ast.AST | None:
        statement = self._parent[target]
        return statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None

    def _after(self, option: ast.AST) -> ast.AST | None:
        """An option's value, which is the next word of a list or the next part of a formatted text."""
        holder = self._parent[option]
        words = getattr(holder, "elts", None) or getattr(holder, "values", [])
        return next((after for before, after in pairwise(words) if before is option), None)

    def _least_devices(self, counting: ast.AST, steps_back: int) -> _Number:
        """For a count of the GPUs, the number that it is held against."""
        if isinstance(self._parent[counting], ast.Call):
            counting = self._parent[counting]
        match self._parent[counting]:
            case ast.Compare(left=left, ops=[ast.Lt() | ast.GtE()], comparators=[least]) if left is counting:
                return self._largest(least, steps_back)
            case ast.Compare(left=left, ops=[ast.LtE() | ast.Gt()], comparators=[too_few]) if left is counting:
                number = self._largest(too_few, steps_back)
                return _Number(number.value + 1, number.line)
            case ast.Compare(left=least, ops=[ast.Gt() | ast.LtE()]):
                return self._largest(least, steps_back)
        raise _Unknown

    def _largest(self, value: ast.AST | None, steps_back: int) -> _Number:
        """The largest number that it may be, or that a list of it holds."""
        match value:
            case ast.Constant(value=number) if str(number).isdecimal() and len(str(number)) < 5:
                return _Number(int(str(number)), value.lineno)
            case ast.Constant(value=None):
                return _Number(1, value.lineno)
            case ast.List(elts=items) | ast.Tuple(elts=items) if items:
                return max(self._largest(item, steps_back) for item in items)
            case ast.FormattedValue(value=inner):
                return self._largest(inner, steps_back)
            case ast.Call(args=[inner]) if _last_name(value) in ("str", "int", "param"):
                return self._largest(inner, steps_back)
            case ast.IfExp(body=one, orelse=other):
                return max(self._largest(one, steps_back), self._largest(other, steps_back))
            case ast.BinOp(left=one, op=ast.Mult(), right=other):
                factors = self._largest(one, steps_back), self._largest(other, steps_back)
                return _Number(factors[0].value * factors[1].value, value.lineno)
            case ast.Name(id=name) | ast.arg(arg=name) if steps_back:
                given = self._values_of(name, value) or [None]
                return max(self._largest(each, steps_back - 1) for each in given)
        raise _Unknown

    def _values_of(self, name: str, place: ast.AST) -> list[ast.AST | None]:
        """All that the name may stand for there."""
        scope = self._parent[place]
        while not isinstance(scope, _Function | ast.Module):
            scope = self._parent[scope]
        code = ast.walk(scope) if isinstance(scope, _Function) else self.source.nodes
        stores = [node for node in code if isinstance(node, ast.Name) and node.id == name and _is_stored(node)]
        values = list(map(self._assigned_to, stores))
        if isinstance(scope, ast.Module):
            return values
        if name in [each.arg for each in (*scope.args.args, *scope.args.kwonlyargs)]:
            return values + (self._parametrized(scope, name) or self._passed_to(scope, name) or [None])
        return values or self._values_of(name, scope)

    def _parametrized(self, function: _Function, name: str) -> list[ast.AST | None]:
        for mark in function.decorator_list:
            match mark:
                case ast.Call(args=[names, cases, *_]) if _last_name(mark) == "parametrize":
                    listed = re.findall(r"\w+", ast.unparse(names))
                    if listed == [name]:
                        return [cases]
                    if name in listed:
                        rows = [getattr(row, "elts", getattr(row, "args", [])) for row in getattr(cases, "elts", [])]
                        return [row[listed.index(name)] if len(row) == len(listed) else None for row in rows] or [None]
        return []

    def _passed_to(self, function: _Function, name: str) -> list[ast.AST | None]:
        """By each call of a helper. One that is handed on, as to start a process, may be given anything."""
        positional = [each.arg for each in function.args.args]
        defaults: dict[str, ast.AST | None] = dict(zip(positional[::-1], function.args.defaults[::-1], strict=False))
        defaults |= zip([each.arg for each in function.args.kwonlyargs], function.args.kw_defaults, strict=True)
        values: list[ast.AST | None] = []
        for node in self.source.nodes:
            if isinstance(node, ast.Name) and node.id == function.name:
                call = self._parent[node]
                if not isinstance(call, ast.Call) or call.func is not node or _is_unpacked(call):
                    return [None]
                given = defaults | dict(zip(positional, call.args, strict=False))
                values.append((given | {keyword.arg or "": keyword.value for keyword in call.keywords}).get(name))
        return values


def _is_stored(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Store)


def _is_unpacked(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Starred) for each in call.args) or any(not each.arg for each in call.keywords)
