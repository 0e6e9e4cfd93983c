"""Which of a step's units fit a smaller job, what they take there, and what such a job must know to lose none."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardplan.config import matches_path
from shardplan.history import Cases, Evidence
from shardplan.model import Command, Step, enclosing, file_of, is_within_a_file
from shardplan.plan.forecast import Floats, Indexes, Observed
from shardplan.plan.parts import Parts
from shardplan.plan.rules import names_of
from shardplan.plan.step_plan import Unit
from shardplan.runtime.definitions import FileOfTests
from shardplan.runtime.ownership import ANY_CASE, HASHED_PART, function_in, word_for_case


class Needs:
    """Applies `needs_gpus`. Where several of its globs fit a unit, the largest number counts."""

    def __init__(self, step: Step, parts: Mapping[Command, Parts]) -> None:
        self._step = step
        self._parts = parts
        self._globs = step.settings.needs_gpus

    def of(self, unit: Unit) -> int:
        """A unit whose skips no job would see needs the step's own number."""
        command, part = unit
        if not can_be_watched(command):
            return self._step.gpus
        files = [part] if part and not part.startswith(HASHED_PART) else self._files_of(command)
        as_a_whole = self._of_the_command(command)
        needs = [max([*as_a_whole, *self._of_a_part(file)], default=self._step.gpus) for file in files or [""]]
        return min(max(needs), self._step.gpus)

    def differ_within(self, command: Command) -> bool:
        """Whether its files fit different sizes, so that a cut may save GPUs."""
        if not self._step.sizes or not self._parts[command].can_split:
            return False
        needs = {self.of(Unit(command, file)) for file in self._parts[command].files}
        return len({sum(need <= gpus for gpus in self._step.sizes) for need in needs}) > 1

    def unmatched(self) -> list[str]:
        """The globs that fit nothing, which may be mistyped."""
        names = [name for command in self._parts for name in (*names_of(command), *self._files_of(command))]
        return [glob for glob in self._globs if not matches_path(names, [glob, file_of(glob)])]

    def unwatched(self) -> list[Command]:
        """The commands that a glob names in vain."""
        globs = list(self._globs)
        return [each for each in self._parts if not can_be_watched(each) and matches_path(names_of(each), globs)]

    def globs_for_the_job(self, command: Command) -> dict[str, int]:
        """For the runtime, which holds the end of a file's whole path against them."""
        globs = {"*": max(own)} if (own := self._of_the_command(command)) else {}
        for glob, gpus in self._globs.items():
            path = re.sub(r"^(\.*/)+", "", file_of(glob.strip()))
            if gpus < self._step.gpus and (matches_path(self._files_of(command), [file_of(glob)]) or "*" in path):
                globs |= dict.fromkeys([path, path.replace("**/", "")], min(gpus, globs.get(path, gpus)))
        return dict(sorted(globs.items()))

    def _files_of(self, command: Command) -> list[str]:
        """Where neither the checkout nor the history shows them, the paths on its line stand for them."""
        return self._parts[command].files or [file_of(target) for call in command.calls for target in call.targets]

    def _of_the_command(self, command: Command) -> list[int]:
        """A glob for one of several files would also fit the end of their command, and is not meant for that."""
        files = self._parts[command].files
        targets = [target for call in command.calls for target in call.targets]
        others = [*files, *targets] if len(targets) > 1 else files if len(files) > 1 else []
        found = []
        for glob, gpus in self._globs.items():
            if matches_path(names_of(command), [glob]) and not matches_path(others, [glob]):
                found.append(gpus)
        return found

    def _of_a_part(self, part: str) -> list[int]:
        """A glob for some of a file's tests may raise what the file needs, but says nothing of its other tests."""
        own = [gpus for glob, gpus in self._globs.items() if part and matches_path(enclosing(part), [glob])]
        for glob, gpus in self._globs.items() if own else ():
            if is_within_a_file(glob) and matches_path([file_of(part)], [file_of(glob)]) and not is_within_a_file(part):
                own.append(gpus)
        return own


def can_be_watched(command: Command) -> bool:
    """Whether the runtime reaches all its tests."""
    return command.can_be_cut and not command.route.problem


def gpus_by_build(evidence: Evidence, units: Sequence[Unit]) -> Floats:
    """A row for each build and a column for each unit, as `BySize.gpus_of` gives them."""
    table = np.zeros((len(evidence.builds), len(units)))
    columns: dict[Unit, list[int]] = {}
    for at, (command, part) in enumerate(units if evidence.sizes.smaller else ()):
        file = Unit(command, file_of(part))
        if file not in columns:
            columns[file] = [evidence.sizes.gpus_of(build, *file) for build in range(len(table))]
        table[:, at] = columns[file]
    return table


def observed_by_size(step: Step, evidence: Evidence, units: Sequence[Unit], observed: Observed) -> dict[int, Observed]:
    """For each size and the step's own. Other sizes' times and set-ups stand in where it has none."""
    ran_on = gpus_by_build(evidence, units)
    found = {}
    for gpus in (*step.sizes, step.gpus):
        own = np.where(ran_on == (gpus if gpus < step.gpus else 0), observed.seconds, np.nan)
        found[gpus] = replace(observed, seconds=np.where(np.isnan(own).all(axis=0), observed.seconds, own))
        if (history := evidence.sizes.smaller.get(gpus)) and history.setups:
            is_the_same_queue = evidence.queue_of(gpus) == evidence.records.name
            found[gpus] = replace(
                found[gpus], setup=history.setups, queue=observed.queue if is_the_same_queue else None
            )
    return _each_at_its_slowest(found) if step.shares else found


def _each_at_its_slowest(by_size: dict[int, Observed]) -> dict[int, Observed]:
    """Where shards share work, a unit may run on any job that it fits.

    More GPUs seldom slow a test, so a larger size's times count only where they are both newer and longer.
    """
    slowest, *larger = (by_size[gpus].seconds for gpus in sorted(by_size))
    for seconds in larger:
        (build, last_s), (own_build, own_last_s) = _newest(slowest), _newest(seconds)
        slowest = np.where((own_build > build) & (own_last_s > last_s), seconds, slowest)
    return {gpus: replace(observed, seconds=slowest) for gpus, observed in by_size.items()}


def _newest(seconds: Floats) -> tuple[Indexes, Floats]:
    """The build of each unit's last sample, and that sample."""
    builds = np.arange(len(seconds))[:, None]
    newest = np.where(np.isnan(seconds), -1, builds).max(axis=0, initial=-1)
    return newest, np.where(builds == newest, seconds, 0).sum(axis=0)


def fields_for_smaller_jobs(command: Command, cases: Mapping[str, Cases], files: set[str] | None) -> dict[str, Any]:
    """Those of a frozen plan, for these files of the command, or with None for all."""
    words: dict[str, str] = {}
    skips: list[str] = []
    as_skipped: dict[str, tuple[str, str]] = {}
    for file, own in sorted(cases.items()):
        if files is None or file in files:
            words |= dict(_words_by_function(own))
            skips += sorted(own.skips)
            as_skipped |= dict(_as_skipped(command, file, own))
    return {"cases": words, "skips": skips, "as_skipped": as_skipped}


def _as_skipped(command: Command, file: str, cases: Cases) -> Iterator[tuple[str, tuple[str, str]]]:
    """No record has a test's text, so it is that of the first plan to know of the build."""
    path = command.folder.locate(file)
    if not cases.skips or not path.is_file():
        return
    source = FileOfTests(path)
    today = command.split.planned.as_skipped if command.split else {}
    for function in sorted(set(map(function_in, cases.skips))):
        if function in today and cases.full_size_build in ("", today[function][0]):
            yield function, today[function]
        else:
            yield function, (cases.full_size_build, source.digest_of_skips(function))


def _words_by_function(cases: Cases) -> Iterator[tuple[str, str]]:
    lasting: dict[str, list[str]] = {function: [] for function in cases.counts}
    for name in sorted(cases.ids):
        lasting[function_in(name)].append(word_for_case(name))
    for function, words in sorted(lasting.items()):
        yield function, " ".join(words + [ANY_CASE] * (cases.counts[function] - len(words)))
