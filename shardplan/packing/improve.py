"""Local search: relieve the worst shard by one move or swap at a time.

Given `home`, each block's shard today, a change is judged by its gain for each unit that it takes from home,
and gain beyond the aim counts for nothing.
"""

import numpy as np

from shardplan.forecast.observed import Draws, Floats, Indexes
from shardplan.packing.packing import NOTHING, Changes, Packing

LEVELLING_STEPS = 60
STEADYING_STEPS = 8
STEADYING_STEPS_FROM_HOME = 30
SHORTLIST = 40
LEAST_GAIN = 0.0005
"""A smaller rise in the chance is sampling noise."""


def level(packing: Packing, aim_s: float = 0.0, home: Indexes | None = None) -> None:
    """Lightens the heaviest shard until its typical test time is `aim_s`, or nothing helps."""
    for _ in range(LEVELLING_STEPS):
        source = int(packing.test_s.argmax())
        heaviest = float(packing.test_s[source])
        if heaviest <= aim_s:
            return
        changes = packing.changes(source)
        changes = changes.only(np.maximum(changes.source_s, changes.target_s) < heaviest * (1 - 1e-6))
        if not len(changes):
            return
        gain = heaviest - np.maximum(np.maximum(changes.source_s, changes.target_s), aim_s)
        # Between equal gains, the change that leaves the most slack.
        gain -= 1e-6 * np.maximum(changes.source_s, changes.target_s)
        packing.apply(changes, int((gain / _upheaval(packing, changes, home)).argmax()))


def steady(packing: Packing, ceiling_s: float, aim: float = 1.0, home: Indexes | None = None) -> None:
    """Raises the chance on the sampled builds towards `aim`, and takes no typical test time over `ceiling_s`."""
    cargo, scorer = packing.cargo, packing.cargo.scorer
    assert scorer
    for _ in range(STEADYING_STEPS if home is None else STEADYING_STEPS_FROM_HOME):
        loads = scorer.loads(cargo.shards(packing.place, packing.count))
        fits = scorer.fits(loads)
        chance = float(fits.prod(axis=0).mean())
        if chance >= aim:
            return
        for source in np.argsort(fits.mean(axis=1), kind="stable")[:2].tolist():
            changes = packing.changes(source)
            changes = changes.only(np.maximum(changes.source_s, changes.target_s) <= ceiling_s)
            changes = _shortlist(packing, changes, home)
            if not len(changes):
                continue
            after = _chances(packing, changes, loads, fits)
            gain = np.where(after > chance + LEAST_GAIN, np.minimum(after, aim) - chance + 1e-3 * (after - chance), 0)
            if gain.any():
                packing.apply(changes, int((gain / _upheaval(packing, changes, home)).argmax()))
                break
        else:
            return


def _upheaval(packing: Packing, changes: Changes, home: Indexes | None) -> Floats:
    """The units that each change takes from home, less those that it brings back. Never quite free."""
    if home is None:
        return np.ones(len(changes))
    units, sent, returned = packing.cargo.units, changes.sent, changes.returned
    cost = units[sent] * (1.0 * (home[sent] == changes.source) - (home[sent] == changes.target))
    back = units[returned] * (1.0 * (home[returned] == changes.target) - (home[returned] == changes.source))
    upheaval: Floats = np.maximum(cost + back * (returned != NOTHING), 0.25)
    return upheaval


def _shortlist(packing: Packing, changes: Changes, home: Indexes | None) -> Changes:
    """The changes that best even out the cautious times. Trying all on the sampled builds would be slow."""
    if len(changes) <= SHORTLIST:
        return changes
    extra = packing.cargo.cautious_seconds - packing.cargo.seconds
    held = np.bincount(packing.place, extra, packing.count)
    shift = extra[changes.sent] - extra[changes.returned] * (changes.returned != NOTHING)
    before = packing.test_s + held
    source = changes.source_s + held[changes.source] - shift
    target = changes.target_s + held[changes.target] + shift
    rise = source**2 + target**2 - before[changes.source] ** 2 - before[changes.target] ** 2
    return changes.only(np.argsort(rise / _upheaval(packing, changes, home), kind="stable")[:SHORTLIST])


def _chances(packing: Packing, changes: Changes, loads: Draws, fits: Draws) -> Floats:
    """The step's chance after each change."""
    cargo, scorer = packing.cargo, packing.cargo.scorer
    assert scorer
    swaps = changes.returned != NOTHING
    shift = cargo.sample(changes.sent)
    shift[swaps] -= cargo.sample(changes.returned[swaps])
    source, target = loads[changes.source] - shift, loads[changes.target] + shift
    if len(cargo.needy_block):
        # What the typical times gain beyond the blocks themselves is start-up.
        typical = cargo.seconds[changes.sent] - cargo.seconds[changes.returned] * swaps
        source += (changes.source_s - packing.test_s[changes.source] + typical)[:, None]
        target += (changes.target_s - packing.test_s[changes.target] - typical)[:, None]
    others = fits.copy()
    others[changes.source] = 1
    after: Floats = (_all_but_one(others)[changes.target] * scorer.fits(source) * scorer.fits(target)).mean(axis=1)
    return after.astype(np.float64)


def _all_but_one(fits: Draws) -> Draws:
    """Per row, the product of the other rows. Dividing would fail on zeros."""
    product = np.ones_like(fits)
    for row in range(1, len(fits)):
        product[row] = product[row - 1] * fits[row - 1]
    below = np.ones_like(fits[0])
    for row in range(len(fits) - 1, 0, -1):
        below *= fits[row]
        product[row - 1] *= below
    return product
