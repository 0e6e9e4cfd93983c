"""A folder keeps the files of run after run. This tells the latest run's from the others, where that is certain."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from shardplan.history import ClaimsRecord, Manifest
from shardplan.verify.attempts import Recorded, in_order_of_starting, is_shared, planner_of

_Group = Sequence[Recorded]  # A claims record, or the manifests of one run of a command.
_Slot = tuple[int, str]  # A shard and a command. A run starts each once.


def of_the_latest_run(files: Iterable[Recorded]) -> list[Recorded]:
    """`files` are those of one step in one folder."""
    by_build: dict[str, list[Recorded]] = defaultdict(list)
    for file in files:
        by_build[file.build].append(file)
    by_combination: dict[str, list[Recorded]] = defaultdict(list)
    for file in by_build.pop("", []):
        by_combination[file.combination].append(file)
    unnumbered = [file for own in by_combination.values() for file in _latest_with_no_build(own)]
    if not by_build:
        return unnumbered
    latest = max(by_build.values(), key=_build_order)
    if is_the_rest_of(latest, unnumbered):
        return latest + unnumbered
    return max(latest, unnumbered, key=_last_start)


def is_the_rest_of(build: Sequence[Recorded], others: Iterable[Recorded]) -> bool:
    """Whether `others`, which name no build, are of commands that the build's jobs ran in containers."""
    if not build:
        return True
    plans = {file.plan for file in build}
    commands = {file.command for file in build if isinstance(file, Manifest)}
    for other in others:
        if isinstance(other, ClaimsRecord) or other.command in commands:
            return False
        if other.plan not in plans and not other.names:
            return False
    return True


def _build_order(files: Sequence[Recorded]) -> tuple[int, float]:
    build = files[0].build
    return int(build) if build.isdecimal() else 0, _last_start(files)


def _last_start(files: Sequence[Recorded]) -> float:
    return max(file.began for file in files)


def _latest_with_no_build(files: Sequence[Recorded]) -> list[Recorded]:
    groups = in_order_of_starting(files)
    last_of_slot = {_slot(group[0]): group for group in groups}
    by_planner: dict[str, list[_Group]] = defaultdict(list)
    for group in groups:
        first = group[0]
        # A later run with fewer sessions writes over the first files of an earlier one, and leaves the rest.
        lost_its_start = isinstance(first, Manifest) and not first.is_shared and first.session > 1
        if not lost_its_start or last_of_slot[_slot(first)] is group:
            by_planner[planner_of(first)].append(group)
    latest: list[Recorded] = []
    for of_planner in by_planner.values():
        for group in _from_the_last_whole_run(of_planner):
            latest += group
    return latest


def _from_the_last_whole_run(groups: list[_Group]) -> list[_Group]:
    """All of them, unless the last starts are all that their plan asks for, and what came before is another run."""
    starts = [group[0] for group in groups if _starts_its_slot(group[0])]
    if not starts:
        return groups
    newest = starts[-1]
    slots = _slots_of_a_run(newest)
    last = starts[-len(slots) :]
    earlier = starts[: -len(slots)]
    began = {_slot(file): file.began for file in last if file.plan == newest.plan}
    if began.keys() != slots:
        return groups
    # If only some shards ran this plan before, they may as well be shards that ran twice.
    before = {_slot(file) for file in earlier if file.plan == newest.plan}
    if before and before != slots:
        return groups
    kept = []
    for group in groups:
        first = group[0]
        if first.began >= began.get(_slot(first), newest.began):
            kept.append(group)
    return kept


def _slot(file: Recorded) -> _Slot:
    """Where shards share work, no plan says which commands a shard runs, so its whole job is one slot."""
    return file.shard, file.command if isinstance(file, Manifest) and not file.is_shared else ""


def _starts_its_slot(file: Recorded) -> bool:
    return not file.retry if isinstance(file, ClaimsRecord) else not is_shared(file)


def _slots_of_a_run(file: Recorded) -> set[_Slot]:
    if isinstance(file, ClaimsRecord):
        return {(shard, "") for shard in range(file.count)}
    return {(shard, command.id) for command in file.commands if command.plugin for shard in command.shards}
