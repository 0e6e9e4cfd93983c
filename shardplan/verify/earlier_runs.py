"""A folder keeps the manifests of run after run. This tells the latest run's from the others, where that is certain."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from shardplan.history import Manifest
from shardplan.verify.attempts import CommandRun, command_runs


def of_the_latest_run(manifests: Sequence[Manifest]) -> list[Manifest]:
    """`manifests` are those of one step in one folder."""
    by_build: dict[str, list[Manifest]] = defaultdict(list)
    for manifest in manifests:
        by_build[manifest.build].append(manifest)
    local = _latest_with_no_build(by_build.pop("", []))
    if not by_build:
        return local
    latest = max(by_build.values(), key=_build_order)
    if is_the_rest_of(latest, local):
        return latest + local
    return max(latest, local, key=_last_start)


def is_the_rest_of(build: Iterable[Manifest], others: Iterable[Manifest]) -> bool:
    """Whether `others`, which name no build, are of commands that the build's jobs ran in containers."""
    plans = set()
    commands = set()
    for manifest in build:
        plans.add(manifest.plan)
        commands.add(manifest.command)
    if not plans:
        return True
    return all(other.command not in commands and (other.plan in plans or other.names) for other in others)


def _build_order(manifests: Sequence[Manifest]) -> tuple[int, float]:
    build = manifests[0].build
    return int(build) if build.isdecimal() else 0, _last_start(manifests)


def _last_start(manifests: Sequence[Manifest]) -> float:
    return max(manifest.began for manifest in manifests)


def _latest_with_no_build(manifests: Sequence[Manifest]) -> list[Manifest]:
    runs = command_runs(manifests)
    runs = [run for run in runs if not _is_overwritten(run, runs)]
    latest: list[Manifest] = []
    for group in _by_what_is_planned(runs):
        for run in _last_whole_set(group) or group:
            latest += run.sessions
    return latest


def _is_overwritten(run: CommandRun, runs: Sequence[CommandRun]) -> bool:
    """A later run with fewer sessions writes over the first files of an earlier one, and leaves the rest."""
    later = runs[runs.index(run) + 1 :]
    return run.first.session > 1 and any(other.slot == run.slot for other in later)


def _by_what_is_planned(runs: Sequence[CommandRun]) -> list[list[CommandRun]]:
    """A step has one frozen plan at a time, but each command of `shardplan exec` has a plan of its own."""
    groups: dict[str, list[CommandRun]] = defaultdict(list)
    for run in runs:
        groups[run.first.command if run.first.names else ""].append(run)
    return list(groups.values())


def _last_whole_set(runs: list[CommandRun]) -> list[CommandRun] | None:
    """The last runs, if they are all that their plan asks for and what came before is plainly another run."""
    newest = runs[-1].first
    slots: set[tuple[int, str]] = set()
    for command in newest.commands:
        if command.plugin:
            slots.update((shard, command.id) for shard in command.shards)
    last = runs[-len(slots) :]
    if {run.slot for run in last} != slots or any(run.first.plan != newest.plan for run in last):
        return None
    # If only some shards ran this plan before, they may as well be shards that ran twice.
    before = {run.slot for run in runs[: -len(slots)] if run.first.plan == newest.plan}
    if before and before != slots:
        return None
    return last
