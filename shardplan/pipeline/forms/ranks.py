"""Numbers a step's tests, so that their order can be told again once named jobs or sharing have moved them."""

from collections.abc import Sequence
from decimal import Decimal

from shardplan.model import Command

_FINEST_STEP = Decimal("1e-9")  # Below this, the later tests are numbered anew.


def ranks_of(tests: Sequence[Command]) -> dict[str, Decimal]:
    """By command id. A test keeps the rank that it has, so that a new one changes no other line."""
    present = [test.guard.rank if test.guard else None for test in tests]
    ranks = {}
    last = Decimal(0)
    for at, test in enumerate(tests):
        rank = present[at]
        if rank is None or rank <= last:
            following = next((later for later in present[at + 1 :] if later and later > last), None)
            rank = _between(last, following)
        ranks[test.id] = last = rank
    return ranks


def _between(low: Decimal, high: Decimal | None) -> Decimal:
    step = Decimal(1)
    while high is not None and low + step >= high and step > _FINEST_STEP:
        step /= 10
    return low + step
