"""Finds the runners, and asks them about a command."""

from functools import cache, lru_cache

from shardplan import discovery
from shardplan.commands.runners import names
from shardplan.commands.runners.base import OutputReader, Runner
from shardplan.model import TestCall

# Every stage asks about the same commands. This holds those of a very large pipeline and of its history.
_COMMANDS_CACHED = 4096


@cache
def all_runners() -> tuple[Runner, ...]:
    return tuple(discovery.members("shardplan.commands.runners", "RUNNER"))


@cache
def output_readers() -> tuple[OutputReader, ...]:
    return tuple(runner.output_reader for runner in all_runners() if runner.output_reader)


def runner_of(call: TestCall) -> Runner:
    return next(runner for runner in all_runners() if runner.name == call.runner)


@lru_cache(maxsize=_COMMANDS_CACHED)
def calls_in(text: str) -> tuple[TestCall, ...]:
    """The command's calls of runners that we recognise."""
    calls: list[TestCall] = []
    for runner in all_runners():
        if runner is not names.RUNNER:
            calls.extend(runner.calls_in(text))
    return tuple(calls)


@lru_cache(maxsize=_COMMANDS_CACHED)
def selections(text: str) -> tuple[TestCall, ...]:
    """What the command runs. Where no runner is recognised, that is taken to be the paths on its line."""
    return calls_in(text) or names.RUNNER.calls_in(text)
