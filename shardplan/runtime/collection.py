"""What a session collected, under the names that a manifest gives.

Invariants:
- A name is the same on every agent, and holds no parameter and no secret.
- What goes into a manifest grows with the shard's own tests, and never with the suite.
"""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from .ownership import digested_case, function_in, function_of
from .plans import digest_of

# What Buildkite's agent redacts by default, and the shortest value that it does.
_SECRET_VARIABLES = (
    "*_PASSWORD,*_SECRET,*_TOKEN,*_PRIVATE_KEY,*_SSH_KEY,*_ACCESS_KEY,*_SECRET_KEY,*_API_KEY,*_CONNECTION_STRING"
)
SHORTEST_SECRET = 6
# These limit how much of its neighbour's part a manifest names.
_NAMES_PER_OWN_TEST = 2
_NAMES_IN_ANY_CASE = 20


class Test:
    """A test as it was collected. Plugins may rename its item later."""

    def __init__(self, item: Any) -> None:
        self.item = item
        self.nodeid: str = item.nodeid
        self.path: Path = item.path
        inside = self.nodeid.partition("::")[2]
        self.own_name = function_of(digested_case(inside))  # As a mark would name it.
        self.function = written_part(item, self.own_name)
        self.inside = digested_case(inside, self.function)


def written_part(item: Any, function: str) -> str:
    """The start of a function's name that its source spells out. Libraries such as ddt add parameters to it."""
    if not hasattr(item, "cls") or item.path.suffix != ".py" or not function:
        return function
    written = [words_of(str(item.path))]
    scopes = function.split("::")
    for at, scope in enumerate(scopes):
        if scope in written[0]:
            continue
        # It may be inherited from another file.
        code = getattr(inspect.unwrap(getattr(item, "function", item)), "__code__", None)
        written.append(words_of(code.co_filename if code else ""))
        start = scope
        while "_" in start and not any(start in words for words in written):
            start = start.rpartition("_")[0]
        if start != scope:
            return "::".join([*scopes[:at], start])
    return function


@cache
def words_of(file: str) -> frozenset[str]:
    try:
        return frozenset(re.findall(r"\w+", Path(file).read_text(encoding="utf-8", errors="replace")))
    except OSError:
        return frozenset()


class Names:
    """Spells tests and files the same on every agent."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._files: dict[Path, str] = {}
        self._secrets = secret_values()

    def of_test(self, test: Test) -> str:
        inside = test.inside
        # A plugin's own kind of test may have any name.
        for secret in self._secrets:
            inside = inside.replace(secret, digest_of(secret))
        return f"{self.of_file(test.path)}::{inside}"

    def of_file(self, path: Path) -> str:
        if path not in self._files:
            self._files[path] = Path(os.path.relpath(path, self._base_of(path))).as_posix()
        return self._files[path]

    def _base_of(self, path: Path) -> Path:
        base: Path = self._config.invocation_params.dir
        if not self._config.getoption("pyargs"):
            return base
        roots = [Path(root) for root in sys.path if root]
        above = [root for root in roots if root in path.parents and not (root / "__init__.py").exists()]
        return max(above, key=lambda root: len(root.parts), default=base)


def secret_values() -> list[str]:
    return [value for name, value in os.environ.items() if is_redacted(name) and len(value) >= SHORTEST_SECRET]


def is_redacted(variable: str) -> bool:
    patterns = f"{_SECRET_VARIABLES},{os.environ.get('BUILDKITE_REDACTED_VARS', '')}".split(",")
    return any(fnmatchcase(variable, pattern) for pattern in patterns)


def manifest_fields(found: dict[str, Any], own_tests: Collection[str]) -> dict[str, Any]:
    """`found` is what was saved when the part was picked."""
    functions = found["functions"]
    sizes = sizes_of_scopes(functions)
    own = sizes_of_scopes(Counter(map(function_in, own_tests)))
    most_names = max(_NAMES_PER_OWN_TEST * len(own_tests), _NAMES_IN_ANY_CASE)
    named = sorted({*own, *found["own_files"], *found["neighbours_functions"][:most_names]})
    fields = {
        "collected": True,
        "collection_size": sum(functions.values()),
        "collection_digest": digest_of(functions),
        "left_tests": {name: sizes[name] - own[name] for name in named if sizes[name] > own[name]},
        "ties": [names for names in found["ties"] if names[0] in own],
    }
    # if own_files
    if found["own_files"] or found["left_files"]:
        fields["own_files"] = found["own_files"]
        fields["left_files"] = found["neighbours_files"][:most_names]
        fields["left_file_count"] = len(found["left_files"])
    # end
    return fields


def sizes_of_scopes(counts: Mapping[str, int]) -> Counter[str]:
    """Adds the number of tests that each name stands for to its file and its function too."""
    sizes: Counter[str] = Counter()
    for name, count in counts.items():
        for scope in _scopes_of(name):
            sizes[scope] += count
    return sizes


def fewest_names(tests: Iterable[str], sizes: Counter[str]) -> list[str]:
    """A file or a function stands for its tests, where all that `sizes` counts of them are among `tests`."""
    counts = Counter(tests)
    own_sizes = sizes_of_scopes(counts)
    names = set()
    for test in counts:
        whole_scopes = (scope for scope in _scopes_of(test) if own_sizes[scope] == sizes[scope])
        names.add(next(whole_scopes, test))
    return sorted(names)


def _scopes_of(test: str) -> list[str]:
    """Its file, its function and itself."""
    file, separator, inside = test.partition("::")
    return list(dict.fromkeys([file, file + separator + function_of(inside), test]))
