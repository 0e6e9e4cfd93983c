"""Sums on tables that have a row for each build, a column for each series, and NaN where there is no sample."""

from collections.abc import Sequence

import numpy as np

from shardplan.plan import Floats, Indexes


def count_samples(table: Floats) -> Indexes:
    counts: Indexes = np.count_nonzero(~np.isnan(table), axis=0)
    return counts


def medians(table: Floats) -> Floats:
    """Each column's median, or NaN. `np.nanmedian` is many times slower on small tables, and warns of empty columns."""
    ordered = np.sort(table, axis=0)
    counts = count_samples(table)
    columns = np.arange(table.shape[1])
    middle: Floats = (ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2
    return middle


def gaps_closed(table: Floats) -> tuple[Floats, Indexes]:
    """Each column's samples moved to the top, in their order, and the row that each came from."""
    rows = np.argsort(np.isnan(table), axis=0, kind="stable")
    return np.take_along_axis(table, rows, axis=0), rows


def gaps_filled(table: Floats) -> Floats:
    """A gap takes the sample before it, or the first sample if there is none before."""
    has_sample = ~np.isnan(table)
    own_row = np.arange(len(table))[:, None]
    rows = np.maximum.accumulate(np.where(has_sample, own_row, has_sample.argmax(axis=0)), axis=0)
    return np.take_along_axis(table, rows, axis=0)


def side_by_side(tables: Sequence[Floats]) -> Floats:
    """One table of all their columns. A shorter table gets gaps at its end."""
    joined = np.full((max(map(len, tables)), sum(table.shape[1] for table in tables)), np.nan)
    column = 0
    for table in tables:
        rows, columns = table.shape
        joined[:rows, column : column + columns] = table
        column += columns
    return joined
