"""Says what binds: the reason why a step cannot meet its budget."""

from dataclasses import replace
from typing import Literal

from shardplan.plan.packing.assignment import Assignment
from shardplan.plan.packing.by_count import BestByCount
from shardplan.plan.packing.fewest import fewest_passing, setup_dominates
from shardplan.plan.packing.prepared import PreparedProblem
from shardplan.plan.packing.problem import Rules
from shardplan.plan.packing.scoring import SLOW_SETUP_GATE

Binds = Literal["unit", "set-up", "max-shards", "rules", "variance"]


def what_binds(by_count: BestByCount, assignment: Assignment) -> Binds:
    """Why `assignment`, the best that the goal allows, fails a gate."""
    prepared = by_count.prepared
    scorer = prepared.scorer
    assert scorer
    has_rules = prepared.problem.rules != Rules()
    without_rules = prepared
    if has_rules:
        without_rules = PreparedProblem(replace(prepared.problem, rules=Rules()), prepared.goal)

    longest_unit_s = without_rules.longest_block_s
    if longest_unit_s > by_count.room_s:
        if scorer.slow_setup_s > longest_unit_s or setup_dominates(prepared):
            return "set-up"
        return "unit"
    if has_rules and fewest_passing(type(by_count)(without_rules)):
        return "rules"
    if prepared.longest_block_s > by_count.room_s:
        # Every unit fits by itself, so this block is one that a `together` rule made.
        return "rules"
    if setup_dominates(prepared) and not prepared.goal.shards:
        return "set-up"
    if SLOW_SETUP_GATE in assignment.failed or _more_shards_would_pass(by_count):
        return "max-shards"
    return "variance"


def _more_shards_would_pass(by_count: BestByCount) -> bool:
    """Tries a few counts, up to twice the most that the goal allows."""
    most = by_count.prepared.most_shards
    block_count = len(by_count.prepared.blocks)
    for wanted in sorted([most + 1, most + 2, most * 3 // 2, most * 2]):
        count = min(wanted, block_count)
        if count > most and by_count.passes(count):
            return True
    return False
