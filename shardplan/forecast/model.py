"""Turn a step's history into sampled builds."""

from dataclasses import dataclass

import numpy as np

from shardplan.forecast.observed import Floats, Observed

DRAWS = 512


@dataclass(frozen=True)
class Forecast:
    typical: Floats
    typical_setup_s: float
    slow_setup_s: float
    draws: Floats
    setup: Floats


def forecast(observed: Observed) -> Forecast:
    seen = ~np.isnan(observed.seconds).all(axis=0)
    typical = np.zeros(len(seen))
    typical[seen] = np.nanmedian(observed.seconds[:, seen], axis=0)
    typical[~seen] = min(float(np.median(typical[seen])), 300.0)
    for unit, seconds in observed.at_least.items():
        typical[unit] = max(typical[unit], seconds)
    own = np.array(observed.setup, dtype=float)
    if not len(own):
        own = observed.queue.setup if observed.queue and len(observed.queue.setup) else np.zeros(1)
    slow = float(own.max() if len(own) < 20 else np.quantile(own, 0.95))
    rng = np.random.default_rng(0)
    draws = typical[:, None] * np.exp(0.04 * rng.standard_normal(DRAWS if len(seen) < 5000 else 32))
    return Forecast(typical, float(np.median(own)), slow, draws, np.sort(own))
