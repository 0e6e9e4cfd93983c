"""Sentences that say which units each shard of a shared step ran."""

from shardplan.quantities import plural, show_time
from shardplan.verify import RanUnit, ShardResult, StepAudit

# These keep one step from filling the screen or the annotation. JSON has everything.
_UNITS_NAMED = 8
_SHARDS_SHOWN = 100


def who_ran_what(audit: StepAudit) -> list[str]:
    """There are none for a step whose shards do not share work."""
    if not audit.is_shared:
        return []
    sentences = [_what_it_ran(shard) for shard in audit.shards[:_SHARDS_SHOWN] if shard.attempts]
    times = [shard.test_s for shard in audit.shards]
    if audit.forecast_s and None not in times:
        took = show_time(sum(filter(None, times)))
        sentences.append(f"The shards' tests took {took} in all, and the forecast was {show_time(audit.forecast_s)}.")
    return sentences


def _what_it_ran(shard: ShardResult) -> str:
    subject = f"Shard {shard.index}"
    if shard.attempts > 1:
        subject += f", in {shard.attempts} attempts,"
    units = _once_each(shard.units)
    if not units:
        return f"{subject} ran nothing." if shard.attempts == 1 else f"{subject} left no sign of any unit that it ran."
    taken = _once_each(shard.taken)
    count = plural(len(units), "unit")
    if taken:
        count += f", {len(taken):,} of them from other shards"
    # In a long list, what a shard took from others is the news.
    named = units
    if len(units) > _UNITS_NAMED:
        named = [*taken, *(unit for unit in units if unit not in taken[:_UNITS_NAMED])][:_UNITS_NAMED]
    names = [_name_of(unit, shard.index) for unit in named]
    if len(units) > len(named):
        names.append(f"and {len(units) - len(named):,} more")
    return f"{subject} ran {count}: {', '.join(names)}."


def _once_each(units: list[RanUnit]) -> list[RanUnit]:
    """A retry may have run a unit again."""
    return list({(unit.command, unit.unit): unit for unit in units}.values())


def _name_of(unit: RanUnit, shard: int) -> str:
    if unit.owner in (shard, None):
        return f"`{unit.unit}`"
    return f"`{unit.unit}` (from shard {unit.owner})"
