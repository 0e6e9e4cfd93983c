"""Reads the table that `pytest --durations` prints."""

import re
from collections import defaultdict
from typing import NamedTuple

ROW_START = rb"\d+\.\d\ds (?:call|setup|teardown) "
_TITLE = re.compile(r"=+ slowest (?:(?P<limit>\d{1,9}) )?(?:test )?durations =+")
_ROW = re.compile(r"(?P<seconds>-?\d+\.\d+)s +(?P<phase>call|setup|teardown) +(?P<test>\S.*)")


class Row(NamedTuple):
    seconds: float
    phase: str
    test: str


def row_in(line: str) -> Row | None:
    found = _ROW.fullmatch(line.strip())
    return Row(float(found["seconds"]), found["phase"], found["test"]) if found else None


def table_under(line: str) -> "DurationsTable | None":
    """An empty table, if the line is the title of one."""
    title = _TITLE.fullmatch(line.strip())
    return DurationsTable(int(title["limit"] or 0)) if title else None


class DurationsTable:
    def __init__(self, limit: int = 0) -> None:
        """`limit` is the N of `--durations=N`, where 0 lists all."""
        self._limit = limit
        self.rows = 0
        self._phases: dict[str, dict[str, float]] = defaultdict(dict)

    def add(self, row: Row) -> None:
        """A subtest has a row beside that of the test which holds it, and so has a rerun. The longest row counts."""
        self.rows += 1
        phases = self._phases[row.test]
        phases[row.phase] = max(row.seconds, phases.get(row.phase, 0.0))

    @property
    def is_complete(self) -> bool:
        return not self._limit or self.rows < self._limit

    @property
    def seconds(self) -> dict[str, float]:
        """Each test's set-up, call and teardown together.

        A run's first test is taken to have paid for shared fixtures, so the table's order, slowest first, is not kept.
        """
        in_order = sorted(self._phases, key=lambda test: (-self._leading_setup_s(test), test))
        return {test: round(sum(self._phases[test].values()), 6) for test in in_order}

    def _leading_setup_s(self, test: str) -> float:
        """The test's set-up, if that is most of its time."""
        phases = self._phases[test]
        setup_s = phases.get("setup", 0.0)
        return setup_s if 2 * setup_s > sum(phases.values()) else 0.0

    @property
    def skipped(self) -> set[str]:
        """A skipped test has no call. That shows only where even the quickest rows are listed."""
        uncalled = set()
        for test, phases in self._phases.items():
            if "call" not in phases and 0 in phases.values():
                uncalled.add(test)
        return uncalled if self.is_complete else set()
