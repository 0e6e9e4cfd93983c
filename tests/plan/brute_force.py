"""Small random steps with several sizes of job, and their cheapest plans. All times are made up."""

import random

import numpy as np

from shardplan.plan.forecast import Observed, forecast
from shardplan.plan.packing import Problem, evaluate


def partitions(units):
    if not units:
        yield []
        return
    for rest in partitions(units[1:]):
        yield [[units[0]], *rest]
        for at in range(len(rest)):
            yield [*rest[:at], [units[0], *rest[at]], *rest[at + 1 :]]


def random_problem(seed, units):
    chance = random.Random(seed)
    sizes = chance.choice([(2, 4), (1, 4), (1, 2, 4), (2, 4, 8)])
    typical = [chance.uniform(30, 800) for _ in range(units)]
    seconds = np.array([[each * chance.lognormvariate(0, 0.05) for each in typical] for _ in range(8)])
    setup_s = chance.uniform(10, 240)
    expected = forecast(Observed(seconds, [setup_s * chance.uniform(0.8, 1.3) for _ in range(12)]))
    needs = [chance.choice(sizes) for _ in range(units)]
    return Problem(list(map(str, range(units))), expected, sizes=dict.fromkeys(sizes), needs=needs)


def gpu_seconds(problem, plan):
    return np.dot(plan.gpus, plan.job_s) if plan.gpus else max(problem.sizes) * plan.job_seconds


def cheapest_by_brute_force(problem, goal):
    costs = []
    for shards in partitions(list(range(len(problem.names)))):
        if max(problem.forecast.typical[shard].sum() for shard in shards) <= goal.budget_s:
            plan = evaluate(problem, goal, shards, gpus=problem.smallest_sizes(shards))
            costs += [] if plan.failed else [gpu_seconds(problem, plan)]
    return min(costs, default=None)
