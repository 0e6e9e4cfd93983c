"""Keeps syrupy from taking the snapshots of other shards' tests for unused ones.

syrupy sees the whole collection, so it finds what no test owns, as it does unsharded. Of the rest, each shard judges
the snapshots of its own tests.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from .session import Feature, Session


class Snapshots(Feature):
    @staticmethod
    def is_needed(session: Session) -> bool:
        return session.job.runs_a_part

    def start(self) -> None:
        module = sys.modules.get("syrupy.report")
        if module is None:
            return
        report_class = module.SnapshotReport
        find_unused = report_class._diff_snapshot_collections

        def find_own_unused(report: Any, *collections: Any) -> Any:
            unused = find_unused(report, *collections)
            return _own_snapshots(unused, _SnapshotTests(report, module.PyTestLocation))

        report_class._diff_snapshot_collections = find_own_unused
        self.config.add_cleanup(lambda: setattr(report_class, "_diff_snapshot_collections", find_unused))


def _own_snapshots(unused: Any, tests: _SnapshotTests) -> Any:
    own = type(unused)()
    for collection in unused:
        ran, left = tests.of(Path(collection.location))
        if not left:
            own.add(collection)
        elif ran:
            part = type(collection)(location=collection.location)
            for snapshot in collection:
                if not any(_is_named_after(snapshot.name, test) for test in left):
                    part.add(snapshot)
            if part.has_snapshots:
                own.add(part)
    return own


class _SnapshotTests:
    """Under xdist, the controller's report has the tests of all its workers."""

    def __init__(self, report: Any, locate: Any) -> None:
        self._locate = locate
        self._statuses = report.selected_items
        self._by_stem: dict[str, dict[Path, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for item in report.collected_items:
            if item.nodeid in self._statuses:
                self._by_stem[item.path.stem][item.path].append(item)

    def of(self, snapshots: Path) -> tuple[bool, list[str]]:
        """Whether any test of the file that owns these snapshots ran here, and the names of those that did not."""
        files = {**self._by_stem[snapshots.stem], **self._by_stem[snapshots.parent.name]}
        above = [file for file in files if file.parent in snapshots.parents]
        owners = [max(above, key=lambda file: len(file.parts))] if above else list(files)
        items = [item for file in owners for item in files[file]]
        left = [item for item in items if not self._has_run(item)]
        return len(left) < len(items), [self._locate(item).snapshot_name for item in left]

    def _has_run(self, item: Any) -> bool:
        status = self._statuses[item.nodeid]
        return bool(getattr(status, "value", status))  # It is a bool before syrupy 4.6.


def _is_named_after(snapshot: str, test: str) -> bool:
    return snapshot == test or snapshot.startswith((f"{test}.", f"{test}["))
