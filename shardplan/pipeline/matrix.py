"""A matrix step: how its `matrix` is read, and how the shard is written as one more of its dimensions.

Buildkite gives such a step no index, so the step's first lines set it from that dimension. The rest is the form of
`guards.py`. docs/internals/generated-steps.md gives the reasons.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count as counting
from itertools import product
from math import prod
from typing import Any, NamedTuple

from shardplan.config import as_list
from shardplan.model import (
    COMBINATION,
    COUNT,
    INDEX,
    MATRIX_TOKEN,
    UNNAMED,
    Combination,
    Matrix,
    Obstacle,
    Step,
    Validator,
    combination_name,
    with_texts_changed,
)
from shardplan.pipeline import fields as field
from shardplan.pipeline.draft import Draft, Edited, Moved, Placed, Wanted, data_of, own_value
from shardplan.pipeline.fields import Fields
from shardplan.pipeline.guards import VALIDATOR_MESSAGE
from shardplan.pipeline.spelling import Block, Dumped, Plain, as_written
from shardplan.yamltree import Node

# These are Buildkite's limits.
_MOST_JOBS = 50
_MOST_ADJUSTMENTS = 12
_MOST_DIMENSIONS = 6
_MOST_VALUES = 25
_MOST_COMBINATIONS_READ = 10 * _MOST_JOBS

_LONGEST_NAME_ON_ONE_LINE = 80  # The line then stays under 200 characters, at any usual margin.

_SHARD = "shard"
# A plain list needs a name beside the shard. Which of the two it has says how it was written.
_BARE_LIST = "value"
_LIST_UNDER_SETUP = "item"
_NEVER_FILLED_IN = ("matrix", *field.KEY_NAMES, "depends_on", "concurrency_group")

_INDEX_LINE = re.compile(rf'{INDEX}="(?:(?P<index>\d{{1,6}})|{MATRIX_TOKEN.pattern})" {COUNT}=(?P<count>\d{{1,6}})')
COMBINATION_START = "shardplan combination "
_COMBINATION_LINE = re.compile(
    rf"""export {COMBINATION}=('[^'\n]*'|"[^"\n]*") &&\s+echo "{COMBINATION_START}[$\\]+{COMBINATION}\""""
)
_SHARD_IN_A_JOBS_LABEL = re.compile(r" \(shard (\d{1,6})\)")
_SHARD_IN_LABEL = re.compile(r" \(shard \{\{matrix\.shard(_\d+)?\}\}\)")


class _Adjustment(NamedTuple):
    values: dict[str, str]
    rest: dict[str, Any]  # Such as `skip` and `soft_fail`.

    @property
    def skips(self) -> bool:
        skip = self.rest.get("skip")
        return skip is not None and not (isinstance(skip, Plain) and skip.lower() == "false")

    def holds_for(self, values: dict[str, str]) -> bool:
        return self.values.items() <= values.items()


@dataclass(frozen=True)
class _Grid:
    """What a `matrix` says, in whichever way it is written."""

    setup: dict[str, list[str]]
    adjustments: list[_Adjustment]

    def is_whole(self, adjustment: _Adjustment) -> bool:
        return adjustment.values.keys() >= self.setup.keys()

    def is_repeated(self, adjustment: _Adjustment) -> bool:
        """A skip that leaves out some dimension may leave out the shard too, and Buildkite treats all shards alike."""
        return self.is_whole(adjustment) or not adjustment.skips

    @property
    def cells(self) -> list[dict[str, str]]:
        """Every combination, even those that are skipped."""
        cells = [dict(zip(self.setup, values, strict=True)) for values in product(*self.setup.values())]
        for adjustment in filter(self.is_whole, self.adjustments):
            if adjustment.values not in cells:
                cells.append(adjustment.values)
        return cells

    @property
    def combinations(self) -> Iterator[Combination]:
        for values in self.cells:
            own = [adjustment for adjustment in self.adjustments if adjustment.holds_for(values)]
            if not any(adjustment.skips for adjustment in own):
                yield Combination(values, any(_softens(adjustment) for adjustment in own))

    def with_shards(self, name: str, count: int) -> "_Grid":
        numbers = list(map(str, range(count)))
        adjustments = []
        for adjustment in self.adjustments:
            if self.is_repeated(adjustment):
                adjustments += [adjustment._replace(values=adjustment.values | {name: each}) for each in numbers]
            else:
                adjustments.append(adjustment)
        return _Grid(self.setup | {name: numbers}, adjustments)

    def without(self, name: str) -> "_Grid":
        adjustments = []
        for adjustment in self.adjustments:
            plain = adjustment._replace(values=_without(adjustment.values, name))
            if plain not in adjustments:
                adjustments.append(plain)
        return _Grid(_without(self.setup, name), adjustments)

    def unnamed(self, name: str) -> "_Grid":
        adjustments = [each._replace(values={UNNAMED: each.values[name]}) for each in self.adjustments if each.values]
        return _Grid({UNNAMED: self.setup[name]}, adjustments)


def _without(values: dict[str, Any], name: str) -> dict[str, Any]:
    return {other: value for other, value in values.items() if other != name}


def _softens(adjustment: _Adjustment) -> bool:
    return str(adjustment.rest.get("soft_fail") or "false").lower() != "false"


def _grid_of(written: Any) -> _Grid | None:
    """`written` is as `as_written` gives it. It is None if Buildkite would not take that for a matrix."""
    setup = written.get("setup") if isinstance(written, dict) else written
    setup = setup if isinstance(setup, dict) else {UNNAMED: setup}
    if not setup or not all(isinstance(values, list) and _are_texts(values) for values in setup.values()):
        return None
    adjustments = []
    for item in map(field.mapping, as_list(field.mapping(written).get("adjustments") or [])):
        given = item.get("with")
        values: Any = given if isinstance(given, dict) else {UNNAMED: next(iter(as_list(given)), None)}
        if not _are_texts(values.values()):
            return None
        adjustments.append(_Adjustment(values, _without(item, "with")))
    if prod(map(len, setup.values())) + len(adjustments) > _MOST_COMBINATIONS_READ:
        return None
    return _Grid(setup, adjustments)


def _are_texts(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)


class Reading(NamedTuple):
    matrix: Matrix | None
    shards: int | None = None  # Set where the shard is one of its dimensions.
    fault: Obstacle | None = None


def read(step: Node, top: Fields) -> Reading:
    """The step's matrix, without the dimension for its shards."""
    node = step.merged().get("matrix")
    if node is None or not as_written(node):
        return Reading(None)
    written = _grid_of(as_written(node))
    if written is None:
        why = f"its `matrix` is not lists of values, or makes far over Buildkite's {_MOST_JOBS} jobs"
        return Reading(None, fault=Obstacle(node.line, why))
    name, count = _shards_in(step, written)
    grid = written.without(name) if name else written
    if not grid.setup or any(not each.values.keys() <= grid.setup.keys() for each in grid.adjustments):
        return Reading(None, count, Obstacle(node.line, "its `matrix` lacks a dimension that the step uses"))

    stale, fault = _edits_of(written, grid, name, count) if count else ("", "")
    list_name = ""
    if name == _SHARD and list(grid.setup) in ([_BARE_LIST], [_LIST_UNDER_SETUP]):
        (list_name,) = grid.setup
        grid = grid.unnamed(list_name)
    most_shards, why = min(_limits_on_shards(grid, step, top, is_sharded=bool(name)))
    matrix = Matrix(tuple(grid.setup), tuple(grid.combinations), most_shards, why, name, list_name, stale)
    if not matrix.combinations:
        fault = "its `matrix` makes no job"
    return Reading(matrix, count, Obstacle(node.line, fault) if fault else None)


def _shards_in(step: Node, grid: _Grid) -> tuple[str, int | None]:
    """The dimension for the shards, and their count. Either sign is enough, so that one which is lost is noticed."""
    text = "\n".join(_texts_in(step.data()))
    line = _INDEX_LINE.search(text)
    if line and line["dimension"]:
        return line["dimension"], int(line["count"])
    if VALIDATOR_MESSAGE in text and grid.setup.get(_SHARD):
        return _SHARD, len(grid.setup[_SHARD])
    return "", None


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts_in(item)


def _edits_of(written: _Grid, plain: _Grid, name: str, count: int) -> tuple[str, str]:
    """What writing it again would mend, and what only its author can."""
    wanted = plain.with_shards(name, count)
    numbers = wanted.setup[name]
    for adjustment in plain.adjustments:
        shards = []
        for each in written.adjustments:
            if (_without(each.values, name), each.rest) == adjustment:
                shards.append(each.values.get(name))
        if None not in shards and not set(shards) >= set(numbers):
            which = f"the adjustment for {combination_name(adjustment.values)} holds for only some of its shards"
            return "", f"{which}; give it once for each of the {count}, or for none"
    if sorted(written.setup.get(name, [])) != sorted(numbers):
        return f"`matrix.setup.{name}` is not [{', '.join(numbers)}], so each shard does not run once", ""
    if any(adjustment not in written.adjustments for adjustment in wanted.adjustments):
        return f"an adjustment does not name each `{name}`", ""
    if any(adjustment.values.get(name, "0") not in numbers for adjustment in written.adjustments):
        return f"an adjustment names a `{name}` that the step does not have", ""
    return "", ""


def _limits_on_shards(grid: _Grid, step: Node, top: Fields, *, is_sharded: bool) -> Iterator[tuple[int, str]]:
    """The most shards that each limit allows in one step."""
    yield _MOST_VALUES, f"a dimension of a matrix has at most {_MOST_VALUES} values"
    # Nothing says that a job which is skipped is not counted.
    yield _MOST_JOBS // max(len(grid.cells), 1), f"a matrix has at most {_MOST_JOBS} jobs"
    if repeated := sum(map(grid.is_repeated, grid.adjustments)):
        room = _MOST_ADJUSTMENTS - (len(grid.adjustments) - repeated)
        yield room // repeated, f"a matrix has at most {_MOST_ADJUSTMENTS} adjustments"
    if len(grid.setup) >= _MOST_DIMENSIONS:
        yield 1, f"a matrix has at most {_MOST_DIMENSIONS} dimensions"
    if not is_sharded and _shares_what_would_change(grid, step, top):
        yield 1, "another place shares its `matrix`, or a text with `{{matrix}}`"


def _shares_what_would_change(grid: _Grid, step: Node, top: Fields) -> bool:
    """A plain list may come through an alias, or lend itself to one, since its own text stays."""
    own = step.real.entries.get("matrix")
    if own is None:
        return True
    if own.value.real.kind == "map" and any(node.target or node.reused_at for node in own.value.and_within()):
        return True
    if UNNAMED not in grid.setup:
        return False
    if MATRIX_TOKEN.search(str(top)):
        return True
    for node in step.real.and_within():
        if any(MATRIX_TOKEN.search(key) for key in node.entries):
            return True
        if node is not step.real and (node.target or node.reused_at) and MATRIX_TOKEN.search(str(node.data())):
            return True
    return False


def unsharded(fields: Fields, matrix: Matrix | None) -> dict[str, Any]:
    """The step's fields as its author wrote them, but for the lines of its commands."""
    if not matrix or not matrix.shard_dimension:
        return dict(fields)
    plain = {}
    for name, value in fields.items():
        plain[name] = value if name in _NEVER_FILLED_IN else with_texts_changed(value, _renaming(matrix, UNNAMED))
        if name in field.LABEL_NAMES and isinstance(value, str):
            plain[name] = without_shard_in(plain[name])
    return plain


def unsharded_text(text: str, matrix: Matrix | None) -> str:
    return _renaming(matrix, UNNAMED)(text) if matrix and matrix.list_dimension else text


def without_shard_in(label: str) -> str:
    return _SHARD_IN_LABEL.sub("", label)


def _renaming(matrix: Matrix, new_name: str) -> Callable[[str], str]:
    """Gives the plain list this name in a text, whichever it has there. The blanks within the braces stay."""

    def respelled(token: re.Match[str]) -> str:
        if matrix.dimensions != (UNNAMED,) or (token["dimension"] or UNNAMED) not in (UNNAMED, matrix.list_dimension):
            return token[0]
        return re.sub(r"matrix[\w.-]*", f"matrix.{new_name}".removesuffix("."), token[0])

    return lambda text: MATRIX_TOKEN.sub(respelled, text)


def shard_dimension(matrix: Matrix) -> str:
    """A name that is free. Beside `shard`, a lone `value` or `item` would be read back as a plain list."""
    if matrix.shard_dimension:
        return matrix.shard_dimension
    if _SHARD not in matrix.dimensions and matrix.dimensions not in ((_BARE_LIST,), (_LIST_UNDER_SETUP,)):
        return _SHARD
    return next(name for number in counting(2) if (name := f"{_SHARD}_{number}") not in matrix.dimensions)


def shard_in_label(matrix: Matrix) -> str:
    return f" (shard {_token(shard_dimension(matrix))})"


def _token(dimension: str) -> str:
    return "{{" + f"matrix.{dimension}".removesuffix(".") + "}}"


def index_line(matrix: Matrix, count: int) -> str:
    """The validator comes next, and stops a job with any other value."""
    return f'{INDEX}="{_token(shard_dimension(matrix))}" {COUNT}={count}'


def combination_line(matrix: Matrix, dollar: str) -> str | None:
    """It tells the runtime and the log. There is none where no quotes would keep each value a text."""
    values = "".join(value for combination in matrix.combinations for value in combination.values.values())
    name = combination_name({dimension: _token(dimension) for dimension in matrix.dimensions})
    if not re.search(r"['\n]", values):
        quoted = f"'{name}'"
    elif not re.search(r'["$`\\\n]', values):
        quoted = f'"{name}"'
    else:
        return None
    both = [f"export {COMBINATION}={quoted} &&", f'echo "{COMBINATION_START}{dollar}{COMBINATION}"']
    return Block("\n".join(both)) if len(quoted) > _LONGEST_NAME_ON_ONE_LINE else " ".join(both)


def read_own_line(text: str) -> Validator | None:
    """What the entry states, if it is one of the two above, with or without its values."""
    if line := _INDEX_LINE.fullmatch(text):
        return Validator(None, frozenset([int(line["count"])]), is_ours=True)
    return Validator(None, None, is_ours=True) if _COMBINATION_LINE.fullmatch(text) else None


def is_own_line(text: str) -> bool:
    return read_own_line(text) is not None


class MatrixJob(NamedTuple):
    combination: str
    label: str  # Without its shard.
    shard: int | None = None
    shards: int | None = None


def matrix_job(values: Any, label: str, command: str) -> MatrixJob:
    """What the `matrix`, label and command of a job show, as Buildkite's API lists it."""
    given = values if isinstance(values, dict) else {UNNAMED: next(iter(as_list(values)), "")}
    own = {str(name): str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()}
    line = _INDEX_LINE.search(command)
    in_label = _SHARD_IN_A_JOBS_LABEL.search(label)
    index = (line and line["index"]) or (in_label and in_label[1])
    names = [name for name, value in own.items() if re.fullmatch(rf"{_SHARD}(_\d+)?", name) and value == index]
    if not index or not names:
        return MatrixJob(combination_name(own), label)
    # Where the step has such a dimension of its own, ours has a number.
    own = _without(own, max(names))
    if max(names) == _SHARD and list(own) in ([_BARE_LIST], [_LIST_UNDER_SETUP]):
        own = dict.fromkeys([UNNAMED], *own.values())
    count = int(line["count"]) if line else None
    return MatrixJob(combination_name(own), _SHARD_IN_A_JOBS_LABEL.sub("", label), int(index), count)


def job_count(written: Any) -> int:
    """How many jobs Buildkite may make of a `matrix`, with those that it skips."""
    grid = _grid_of(written)
    return len(grid.cells) if grid else 1


def stale_matrix_lines(step: Step, dollar: str) -> Iterator[Obstacle]:
    """What an edit has done to the dimension for the shards, or to the lines that go with it."""
    matrix = step.matrix
    if not matrix or not (step.is_generated or matrix.shard_dimension):
        return
    if matrix.stale:
        yield Obstacle(step.line_of("matrix"), matrix.stale)
    texts = [entry.text for entry in step.entries]
    for entry in step.entries:
        if _COMBINATION_LINE.fullmatch(entry.text) and entry.text != combination_line(matrix, dollar):
            yield Obstacle(entry.line, f"{COMBINATION} does not fit the dimensions and values of its matrix")
    if step.jobs:
        return
    if index_line(matrix, step.count) not in texts[:2]:
        yield Obstacle(step.line_of("matrix"), "its first lines do not set the index from its matrix")
    elif step.count > matrix.most_shards:
        yield Obstacle(step.line_of("matrix"), f"Buildkite would refuse its {step.count} shards: {matrix.why_no_more}")


def with_shards(draft: Draft, node: Node, matrix: Matrix, count: int) -> Wanted:
    """The draft's step, with this many values for the shard. With one, it has no such dimension."""
    if count == 1 and not matrix.shard_dimension:
        return draft.wanted(node)
    written = node.merged()["matrix"]
    list_name = UNNAMED
    if count > 1 and matrix.dimensions == (UNNAMED,):
        list_name = matrix.list_dimension or (_BARE_LIST if written.real.kind == "list" else _LIST_UNDER_SETUP)
    wanted = _Editor(matrix, count, list_name).matrix(written)
    if data_of(wanted) != as_written(written):
        draft.set(node, "matrix", wanted if own_value(node, "matrix") or isinstance(wanted, Moved) else _new(wanted))
    step = draft.wanted(node)
    if matrix.dimensions != (UNNAMED,):
        return step
    return _renamed(step, _renaming(matrix, list_name), but=_NEVER_FILLED_IN)


def without_shards(node: Node, matrix: Matrix) -> Any:
    """The data of the step's `matrix` as its author wrote it."""
    written = node.merged()["matrix"]
    return data_of(_Editor(matrix, 1, UNNAMED).matrix(written) if matrix.shard_dimension else written)


def _new(wanted: Wanted) -> Dumped:
    return Dumped(data_of(wanted))


class _Editor:
    """Works out a `matrix` in which all that stays keeps its text."""

    def __init__(self, matrix: Matrix, count: int, list_name: str) -> None:
        self._matrix = matrix
        self._name = shard_dimension(matrix)
        self._numbers = list(map(str, range(count))) if count > 1 else []  # The schema takes only texts in `with`.
        self._list_name = list_name

    def matrix(self, written: Node) -> Wanted:
        numbers = Dumped(self._numbers) if self._numbers else None
        if written.real.kind == "list":
            return Moved({"setup": {self._name: numbers, self._list_name: written}})
        own = written.merged()
        setup = self._values(own["setup"], numbers)
        if not self._numbers and self._matrix.list_dimension == _BARE_LIST and len(own) == 1:
            return setup
        changed = {"setup": setup}
        if "adjustments" in own and own["adjustments"].real.items:
            changed["adjustments"] = self._adjustments(own["adjustments"], written)
        return _with(written, changed)

    def _values(self, written: Node, shards: Wanted) -> Wanted:
        """A `setup` or a `with`, with this value for the shard, or with none."""
        if written.real.kind != "map":
            is_one_of_a_list = isinstance(shards, str) and written.real.items
            value = _new(written.real.items[0]) if is_one_of_a_list else written
            return Moved({self._name: shards, self._list_name: value})
        own = written.merged()
        if shards is None and self._matrix.list_dimension in own:
            return Moved(own[self._matrix.list_dimension])
        return _with(written, {self._name: shards})

    def _adjustments(self, listed: Node, holder: Node) -> Wanted:
        grid = _grid_of(as_written(holder))
        assert grid
        plain_grid = grid.without(self._name)
        seen = []
        items: list[Wanted] = []
        for item, adjustment in zip(listed.real.items, grid.adjustments, strict=True):
            plain = adjustment._replace(values=_without(adjustment.values, self._name))
            if plain in seen:
                continue
            seen.append(plain)
            is_repeated = self._numbers and plain_grid.is_repeated(plain)
            for number in self._numbers if is_repeated else [None]:
                items.append(_with(item, {"with": self._values(item.merged()["with"], number)}))
        return _new(items) if listed.target else Edited(listed, items)


def _with(mapping: Node, changed: dict[str, Wanted]) -> Wanted:
    """The mapping with these values. None takes a key away, and a new key comes last."""
    own: dict[str, Wanted] = {key: pair.value for key, pair in mapping.real.entries.items()}
    for key, value in changed.items():
        if value is None:
            own.pop(key, None)
        elif key not in own or data_of(value) != data_of(own[key]):
            own[key] = Dumped(value) if isinstance(value, str) else value
    edited = Edited(mapping.real, own)
    if data_of(edited) == as_written(mapping):
        return mapping
    return _new(edited) if mapping.target else edited


def _renamed(wanted: Wanted, rename: Callable[[str], str], but: tuple[str, ...] = ()) -> Wanted:
    """The value with each of its texts renamed. What needs no change stays the very same."""
    data = data_of(wanted)
    new_data = with_texts_changed(data, rename)
    if new_data == data:
        return wanted
    match wanted:
        case Node(kind="scalar"):
            return Edited(wanted, new_data)
        case Node(kind="list"):
            return _renamed(Edited(wanted, list(wanted.items)), rename)
        case Node(kind="map"):
            return _renamed(Edited(wanted, {key: pair.value for key, pair in wanted.entries.items()}), rename, but)
        case Edited(node, str(text)):
            return node if new_data == node.real.text else Edited(node, type(text)(new_data))
        case Edited(_, list(items)):
            return replace(wanted, content=[_renamed(item, rename) for item in items])
        case Edited(_, dict(own)):
            kept = (*but, "<<")
            content = {key: item if key in kept else _renamed(item, rename) for key, item in own.items()}
            # What `<<` brings is overridden in the step.
            inherited = [key for key in data if key not in (*own, *but) and data[key] != new_data[key]]
            return replace(wanted, content=content | {key: Dumped(new_data[key]) for key in inherited})
        case Placed(inner):
            return replace(wanted, value=_renamed(inner, rename))
        case str() | list():
            return new_data
    return Dumped(new_data)
