"""A command's times by file, in a form that is small enough to keep for every step at once."""

from collections.abc import Mapping
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class FileTable(NamedTuple):
    files: list[str]
    builds: list[int]
    seconds: NDArray[np.float64]  # A row for each of those builds, and a column for each file. NaN is no sample.
    at_least: dict[int, dict[str, float]]  # By build, how long each file had run when its job timed out.
    has_tests: bool  # Some time is of a test within a file.


def file_table(
    by_build: Mapping[int, dict[str, float]], at_least: dict[int, dict[str, float]], *, has_tests: bool
) -> FileTable:
    files = sorted(set().union(*by_build.values()))
    seconds = np.empty((len(by_build), len(files)))
    for row, times in enumerate(by_build.values()):
        seconds[row] = np.fromiter(map(times.get, files, repeat(np.nan)), np.float64, len(files))
    return FileTable(files, list(by_build), seconds, at_least, has_tests)
