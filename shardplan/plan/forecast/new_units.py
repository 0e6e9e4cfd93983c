"""How long a unit may take that has never been timed."""

from collections.abc import Sequence

import numpy as np

from shardplan.plan.forecast.observed import Draws, Floats

UNLUCKY_SHARE = 0.25
"""In this share of the sampled builds, a new unit is like the longest of its neighbours. With more, a new file beside
one very long unit would be charged much of that unit's time."""


def like_longer_neighbours(guesses: Draws, luck: Draws, neighbours_s: Floats, gone_s: Sequence[float]) -> Draws:
    """The guesses, raised in the unluckiest builds. `luck` holds the probability that each was drawn at.

    A neighbour's time comes up as often as such neighbours do. A unit that has just gone may be this one, renamed.
    """
    ordered = np.sort(neighbours_s)
    at_least = ordered[(luck * len(ordered)).astype(np.intp)]
    if gone_s:
        at_least = np.maximum(at_least, max(gone_s))
    raised: Draws = np.where(luck > 1 - UNLUCKY_SHARE, np.maximum(guesses, at_least), guesses).astype(np.float32)
    return raised
