"""The fixed random numbers behind every forecast.

Each row holds the same evenly spaced probabilities in another order (a Latin hypercube), so a 1% event
falls on 1% of the draws. A row is the same however many rows are asked for.
"""

from functools import cache

import numpy as np

from shardplan.forecast.observed import Draws

DRAWS = 1024
EVEN = (np.arange(DRAWS) + 0.5) / DRAWS

_STREAMS = ("unit", "spike", "build", "set-up", "shard", "wait")
_SEED = 0


def uniform(stream: str, rows: int) -> Draws:
    return _uniform(stream, _table_size(rows))[:rows]


def laplace(stream: str, rows: int) -> Draws:
    """Mean absolute value 1. Test times have far heavier tails than a normal distribution."""
    return _laplace(stream, _table_size(rows))[:rows]


def _table_size(rows: int) -> int:
    return max(64, 1 << (rows - 1).bit_length())


@cache
def _uniform(stream: str, rows: int) -> Draws:
    # numpy keeps the raw bit stream the same across versions, but not the methods of Generator.
    bits = np.random.PCG64([_SEED, _STREAMS.index(stream)]).random_raw(rows * DRAWS)
    table: Draws = EVEN.astype(np.float32)[np.argsort(bits.reshape(rows, DRAWS), axis=1)]
    table.flags.writeable = False
    return table


@cache
def _laplace(stream: str, rows: int) -> Draws:
    centred = 2 * _uniform(stream, rows) - 1
    table: Draws = -np.sign(centred) * np.log1p(-np.abs(centred))
    table.flags.writeable = False
    return table
