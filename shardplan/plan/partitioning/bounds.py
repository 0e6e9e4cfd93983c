"""A lower bound on the makespan."""

import numpy as np
from numpy.typing import NDArray


def counting_bound(sizes: NDArray[np.int64], shards: int) -> int:
    """The greatest of the largest unit, the mean load, and what the shards with the most units must hold.

    Sizes are positive whole numbers, largest first, and outnumber the shards.
    """
    # Entry i is the total of the i largest units.
    totals = np.concatenate(([0], np.cumsum(sizes)))
    mean_load = (int(totals[-1]) + shards - 1) // shards

    # However the largest `q * shards + r` units are dealt out, some `r` shards hold at least `r * (q + 1)` of them.
    # At best those are the smallest of them. The arrays have one entry for each number of units dealt.
    dealt = np.arange(1, len(sizes) + 1)
    full_rounds, last_shard = np.divmod(dealt - 1, shards)
    crowded_shards = last_shard + 1
    crowded_units = crowded_shards * (full_rounds + 1)
    crowded_total = totals[dealt] - totals[dealt - crowded_units]
    crowded_load = (crowded_total + crowded_shards - 1) // crowded_shards  # This is the mean, rounded up.

    return max(int(sizes[0]), mean_load, int(crowded_load.max()))
