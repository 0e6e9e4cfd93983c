"""Lower bounds on the makespan. Sizes are positive whole numbers, largest first, and outnumber the shards."""

import numpy as np
from numpy.typing import NDArray


def counting_bound(sizes: NDArray[np.int64], shards: int) -> int:
    """The largest unit, or what the shards with the most units must hold.

    Of the largest `q * shards + r` units, some `r` shards hold at least `r * (q + 1)`, at best the smallest of
    them. With `r == shards` this covers the mean load.
    """
    totals = np.concatenate(([0], np.cumsum(sizes)))
    taken = np.arange(1, len(sizes) + 1)
    rounds, crowded = np.divmod(taken - 1, shards)
    held = (crowded + 1) * (rounds + 1)
    crowded_mean = -((totals[taken - held] - totals[taken]) // (crowded + 1))
    return max(int(sizes[0]), -(-int(totals[-1]) // shards), int(crowded_mean.max()))
