"""A pytest plugin that benchmarks copy into a suite, so that they need not trust shardplan's own manifests."""

import json
import os
from collections.abc import Generator
from pathlib import Path
from time import process_time, time
from typing import Any

import pytest

_RECORD = Path(f"record-{os.getpid()}.jsonl").absolute()
_phases: list[str] = []


def pytest_runtest_logreport(report: Any) -> None:
    _phases.append(report.outcome)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: Any) -> Generator[None, Any, None]:
    """Under xdist, this runs in the workers alone."""
    _phases.clear()
    began = time()
    began_cpu_s = process_time()
    yield
    with _RECORD.open("a") as file:
        print(json.dumps([item.nodeid, " ".join(_phases), process_time() - began_cpu_s, began, time()]), file=file)
