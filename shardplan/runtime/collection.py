"""What a session collected, under the names that a manifest gives. The process that collects saves it for the recorder.

Invariant: what goes into a manifest grows with the shard's own tests, and never with the suite.
"""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .job import digest_of, write
from .ownership import function_in

if TYPE_CHECKING:
    from .ties import Test

# What Buildkite's agent redacts by default, and the shortest value that it does.
_SECRET_VARIABLES = (
    "*_PASSWORD,*_SECRET,*_TOKEN,*_PRIVATE_KEY,*_SSH_KEY,*_ACCESS_KEY,*_SECRET_KEY,*_API_KEY,*_CONNECTION_STRING"
)
SHORTEST_SECRET = 6
# These limit how much of its neighbour's part a manifest names.
_NAMES_PER_OWN_TEST = 2
_NAMES_IN_ANY_CASE = 20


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


def save(
    path: Path,
    names: Names,
    selected: list[Test],
    mine: list[Test],
    tied: list[list[Test]],
    neighbours: list[Test],
    **more: Any,
) -> None:
    """Where shards share work, any test may come to be `mine`."""
    name_of = {test: names.of_test(test) for test in selected}
    functions = Counter(map(function_in, set(name_of.values())))
    sizes = _sizes(functions.elements())
    found = {
        "names": {test.item.nodeid: name_of[test] for test in mine},
        "functions": functions,
        "ties": [_fewest_names([name_of[test] for test in group], sizes) for group in tied],
        "neighbours_functions": sorted({function_in(name_of[test]) for test in neighbours}),
    }
    write(path, json.dumps(found | more))


def load(path: Path) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(path.read_text())
    return found


def manifest_fields(found: dict[str, Any], own_tests: Collection[str]) -> dict[str, Any]:
    """`found` is what was saved."""
    functions = Counter(found["functions"])
    sizes = _sizes(functions.elements())
    own = _sizes(own_tests)
    most_names = max(_NAMES_PER_OWN_TEST * len(own_tests), _NAMES_IN_ANY_CASE)
    named = sorted({*own, *found["own_files"], *found["neighbours_functions"][:most_names]})
    fields = {
        "collected": True,
        "collection_size": sum(functions.values()),
        "collection_digest": digest_of(functions),
        "left_tests": {name: sizes[name] - own[name] for name in named if sizes[name] > own[name]},
        "ties": [names for names in found["ties"] if names[0] in own],
    }
    if found["own_files"] or found["left_files"]:
        fields["own_files"] = found["own_files"]
        fields["left_files"] = found["neighbours_files"][:most_names]
        fields["left_file_count"] = len(found["left_files"])
    return fields


def _sizes(tests: Iterable[str]) -> Counter[str]:
    """The number of tests in each file and each function."""
    sizes: Counter[str] = Counter()
    for test in tests:
        sizes[test.partition("::")[0]] += 1
        sizes[function_in(test)] += 1
    return sizes


def _fewest_names(tests: list[str], sizes: Counter[str]) -> list[str]:
    """A file stands for its functions, where all of them are among `tests`."""
    own = _sizes(tests)
    names = set()
    for test in tests:
        file = test.partition("::")[0]
        names.add(file if own[file] == sizes[file] else function_in(test))
    return sorted(names)


def secret_values() -> list[str]:
    return [value for name, value in os.environ.items() if is_redacted(name) and len(value) >= SHORTEST_SECRET]


def is_redacted(variable: str) -> bool:
    patterns = f"{_SECRET_VARIABLES},{os.environ.get('BUILDKITE_REDACTED_VARS', '')}".split(",")
    return any(fnmatchcase(variable, pattern) for pattern in patterns)
