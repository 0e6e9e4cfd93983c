"""Splits weights among a fixed number of shards. It knows nothing of forecasts, rules or budgets.

Start at `partition.partition`. The *makespan* is the load of the heaviest shard, which every search here lowers.

This package imports nothing else of shardplan. It is not named `partition`, because that would shadow the public
function `shardplan.partition`.
"""
