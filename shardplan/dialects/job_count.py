"""Counts the jobs that an upload would make, for Buildkite's quota."""

from pathlib import Path
from typing import Any

from shardplan.dialects.reading.fields import mapping, whole_number
from shardplan.yamltext import tree


def count_jobs(text: str) -> int:
    root = tree.parse(text, Path("the upload"), allow_repeats=True).root
    assert root
    return _jobs_in(root.merged().get("steps", root).data())


def _jobs_in(steps: list[Any]) -> int:
    jobs = 0
    for fields in map(mapping, steps):
        if isinstance(fields.get("steps"), list):
            jobs += _jobs_in(fields["steps"])
        else:
            jobs += whole_number(fields, "parallelism") or _matrix_size(fields.get("matrix"))
    return jobs


def _matrix_size(matrix: Any) -> int:
    """A step with no matrix is one job. Each adjustment is counted, since it may add one."""
    setup = matrix.get("setup") if isinstance(matrix, dict) else matrix
    dimensions = list(setup.values()) if isinstance(setup, dict) else [setup]
    size = 1
    for values in dimensions:
        if isinstance(values, list):
            size *= len(values)
    return size + len(mapping(matrix).get("adjustments") or [])
