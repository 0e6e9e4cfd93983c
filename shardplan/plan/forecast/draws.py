"""The fixed random numbers behind every forecast.

Each row holds the same evenly spaced probabilities in another order (a Latin hypercube), so a 1% event
falls on 1% of the draws. A row is the same however many rows are asked for.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Flags = NDArray[np.bool_]
Draws = NDArray[np.float32]
"""One column for each sampled build. Single precision halves the memory."""

DRAWS = 1024
"""The number of sampled builds. It resolves a chance to about 0.1%, and planning time and memory grow with it."""
EVEN_PROBABILITIES = (np.arange(DRAWS) + 0.5) / DRAWS

_STREAMS = ("unit", "spike", "build", "set-up", "shard", "wait", "count", "agent", "suspected")
"""Each use has its own stream. A stream's position seeds it, so add new ones at the end."""
_SEED = 0
"""Any value would do, but it is fixed so that the same history always gives the same plan."""
_FEWEST_TABLE_ROWS = 64
"""Small steps all use one cached table of this size."""


def uniform(stream: str, rows: int) -> Draws:
    """A table of `rows` by DRAWS probabilities."""
    return _uniform_table(stream, _table_rows(rows))[:rows]


def laplace(stream: str, rows: int) -> Draws:
    """A table of noise whose mean absolute value is 1. Test times have far heavier tails than a normal distribution."""
    return _laplace_table(stream, _table_rows(rows))[:rows]


def _table_rows(rows: int) -> int:
    """Rounds up to a power of two, so that few tables are cached."""
    power_of_two = 1 << (rows - 1).bit_length()
    return max(_FEWEST_TABLE_ROWS, power_of_two)


@cache
def _uniform_table(stream: str, rows: int) -> Draws:
    # numpy keeps the raw bit stream the same across versions, but not the methods of Generator.
    bits = np.random.PCG64([_SEED, _STREAMS.index(stream)]).random_raw(rows * DRAWS)
    shuffles = np.argsort(bits.reshape(rows, DRAWS), axis=1)
    table: Draws = EVEN_PROBABILITIES.astype(np.float32)[shuffles]
    table.flags.writeable = False
    return table


@cache
def _laplace_table(stream: str, rows: int) -> Draws:
    centred = 2 * _uniform_table(stream, rows) - 1
    table: Draws = -np.sign(centred) * np.log1p(-np.abs(centred))
    table.flags.writeable = False
    return table
