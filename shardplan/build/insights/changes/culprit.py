"""Names the one test, or file, that explains the slowdown of a file or a command."""

from collections import defaultdict
from collections.abc import Sequence, Set
from statistics import median

from shardplan.build.insights.changes.blame import Blamed
from shardplan.build.insights.changes.series import StepSeries
from shardplan.history import ByBuild
from shardplan.model import file_of

SHARE_EXPLAINED = 0.6
"""A test is named if it holds this share of the added time. It is over a half, so that two equal causes name none."""
_BUILDS_A_SIDE = 5  # Enough for a median to pass over two spikes, and few enough to read quickly.


def culprit_of(step: StepSeries, blamed: Blamed, others: Sequence[Blamed]) -> str:
    """It is empty if there is none. `others` are the step's slowdowns, whose files are already named."""
    series = step.series[blamed.column]
    if series.command is None:
        return ""
    times = step.evidence.times[series.command]
    if series.kind == "file":
        # Asking a large store for its tests reads the step again.
        return _most_added(times.tests, blamed, file=series.name) if times.file_table.has_tests else ""
    named = {step.series[other.column].name for other in others}
    file = _most_added(times.files, blamed, passed_over=named)
    if not file:
        return ""
    return _most_added(times.tests, blamed, file=file) or file


def _most_added(by_build: ByBuild, blamed: Blamed, *, file: str = "", passed_over: Set[str] = frozenset()) -> str:
    before = _usual_times(by_build, blamed.rise.before[-_BUILDS_A_SIDE:], file)
    after = _usual_times(by_build, blamed.rise.after[:_BUILDS_A_SIDE], file)
    if not before:
        return ""  # Those builds timed no test, so every test would seem new.
    gone_s = max((seconds for name, seconds in before.items() if name not in after), default=0.0)
    added = {}
    for name in after.keys() - passed_over:
        # A new name may be an old test under another name.
        added[name] = after[name] - before.get(name, gone_s)
    name = max(sorted(added), key=added.__getitem__, default="")
    return name if name and added[name] >= SHARE_EXPLAINED * blamed.added_s else ""


def _usual_times(by_build: ByBuild, builds: list[int], file: str) -> dict[str, float]:
    """With a file, those of the tests within it."""
    samples = defaultdict(list)
    for build in builds:
        for name, seconds in by_build.get(build, {}).items():
            if not file or (name.startswith(file) and name != file and file_of(name) == file):
                samples[name].append(seconds)
    return {name: median(seconds) for name, seconds in samples.items()}
