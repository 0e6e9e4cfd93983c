"""The evidence of many steps, in bounded memory.

Each plan holds its step's evidence, and nearly all of that is the times of single tests and files. So those are kept
only for the steps that were used last. They are gathered again if an earlier step's are asked for.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from shardplan.history.command_times import ByBuild, CommandTimes
from shardplan.history.evidence import Evidence
from shardplan.history.lanes import History, Records
from shardplan.model import Command, Step

# About 100 MB. It holds a step and its mirror with 100 builds of 5,000 tests each, and all of most histories.
_MOST_TIMES_KEPT = 1_200_000
# A step and its mirror are planned together, so two steps are kept whatever their size.
_FEWEST_STEPS_KEPT = 2


class Gathered(Mapping[Step, Evidence]):
    """A step's evidence is gathered when it is first asked for."""

    def __init__(
        self,
        steps: Sequence[Step],
        history: History,
        gather: Callable[[Step, Records], Evidence],
        *,
        keep_file_tables: bool = False,
    ) -> None:
        """File tables take 8 bytes a time. Keeping them spares a search for slowdowns from gathering again."""
        self._gather = gather
        self._keep_file_tables = keep_file_tables
        self.lanes = {step: history.records_of(step) for step in steps}
        self._evidence: dict[Step, Evidence] = {}
        self._kept: OrderedDict[Step, Evidence] = OrderedDict()  # The last to be used comes last.
        self._times_kept = 0

    def __iter__(self) -> Iterator[Step]:
        return iter(self.lanes)

    def __len__(self) -> int:
        return len(self.lanes)

    def __getitem__(self, step: Step) -> Evidence:
        if step not in self._evidence:
            evidence = self._in_full(step)
            times = dict(evidence.times)
            for command, own in evidence.times.items():
                if own.tests:
                    times[command] = _OnDemand(own, partial(self._times_in_full, step, command))
                    if self._keep_file_tables:
                        times[command].file_table = own.file_table
            self._evidence[step] = replace(evidence, times=times, matched=set())
        return self._evidence[step]

    def _times_in_full(self, step: Step, command: Command) -> CommandTimes:
        return self._in_full(step).times[command]

    def _in_full(self, step: Step) -> Evidence:
        if step in self._kept:
            self._kept.move_to_end(step)
            return self._kept[step]
        evidence = self._gather(step, self.lanes[step])
        self._kept[step] = evidence
        self._times_kept += _count_times(evidence)
        while self._times_kept > _MOST_TIMES_KEPT and len(self._kept) > _FEWEST_STEPS_KEPT:
            _, oldest = self._kept.popitem(last=False)
            self._times_kept -= _count_times(oldest)
        return evidence


class _OnDemand(CommandTimes):
    """A command's times, which holds all but those of its tests and files."""

    def __init__(self, times: CommandTimes, in_full: Callable[[], CommandTimes]) -> None:
        vars(self).update(vars(times), whole=times.whole)
        for name in ("tests", "files", "unscaled"):
            vars(self).pop(name, None)
        self._in_full = in_full
        self._has_unscaled = bool(times.unscaled)

    @property
    def tests(self) -> ByBuild:  # type: ignore[override]
        return self._in_full().tests

    @property
    def files(self) -> ByBuild:
        return self._in_full().files

    @property
    def unscaled(self) -> ByBuild:  # type: ignore[override]
        return self._in_full().unscaled if self._has_unscaled else {}


def _count_times(evidence: Evidence) -> int:
    return sum(sum(map(len, times.tests.values())) for times in evidence.times.values())
