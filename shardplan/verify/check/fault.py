"""What one check finds in one step."""

from typing import NamedTuple

REBALANCE = "Run `shardplan balance --write`."


class Fault(NamedTuple):
    code: str
    line: int
    message: str
    fix: str = REBALANCE


class Remark(NamedTuple):
    """Something that could be neither proved nor shown to be wrong."""

    line: int
    message: str
