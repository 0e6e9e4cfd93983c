"""The commands that a step should come to have, each with the place that it is written in today."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import groupby, takewhile
from typing import NamedTuple

from shardplan.model import COMBINATION, INDEX, Command, Entry, JobHeader, Listed, Step, Target
from shardplan.pipeline import claims, guards, jobs, matrix, runtime_lines, vllm
from shardplan.pipeline.delivery import Delivery
from shardplan.pipeline.entries import CommandField, Span
from shardplan.pipeline.preflight import is_managed, preflight_command

_FINEST_RANK = Decimal("1e-9")  # Below this, the later tests are numbered anew.


class Line(NamedTuple):
    """One entry to write."""

    text: str
    span: Span | None = None  # The entry that it is made from, whose quoting and comments it keeps.
    place: Span | None = None  # The entry whose place it takes, below the same blank lines.
    test: Listed | None = None  # Set where it goes to certain shards.


def lines_of(step: Step, field: CommandField, target: Target, delivery: Delivery | None) -> list[Line]:
    """Those of the whole step. Each named job gets a part of them."""
    spans: Sequence[Span | None] = field.spans or [None] * len(step.entries)
    present = list(zip(step.entries, spans, strict=True))
    if step.jobs:
        present = [(entry, span) for entry, span in present if not entry.validator]  # Those are the first job's own.

    # The entries that open the step today take the new opening's texts, one each, so that they stay in place.
    opening = _opening(step, target, delivery)
    reused = [span for _, span in takewhile(lambda pair: _opens(step, pair[0]), present[: len(opening)])]
    lines = [Line(text, span, span) for text, span in zip(opening, reused, strict=False)]
    lines += map(Line, opening[len(reused) :])

    ranks = _ranks(step.tests)
    body: list[tuple[int, Line]] = []
    for entry, span in present:
        for command in entry.commands:
            if stays(step, command, target):
                test = Listed(command.id, ranks[command.id]) if command.role == "test" else None
                text = _sharded(step, command, target, ranks[command.id]) if test else command.text
                body.append((entry.position, Line(text, span, span, test)))
                span = None
    places = [line.place for _, line in body]
    if opening and places and not reused:
        # The first command's comments stay right above it, so the opening takes its place.
        lines[0] = lines[0]._replace(place=places[0])
        places[0] = None

    in_order = [line for _, line in sorted(body, key=lambda pair: pair[0])]
    if target.is_shared:
        in_order = _in_claiming_order(in_order, target)
    lines += [line._replace(place=place) for line, place in zip(in_order, places, strict=True)]
    if step.follow_up and not target.is_sharded:
        lines += map(Line, step.follow_up.commands)
    return lines


def lines_of_job(lines: list[Line], step: Step, target: Target, header: JobHeader) -> list[Line]:
    """Jobs that share work each have all the tests, in claims."""
    name = header.name
    own = lines
    if not target.is_shared:
        own = [line for line in lines if not line.test or name.shard in target.shards_of[line.test.id]]
        header = replace(header, tests=tuple(line.test for line in own if line.test))
    if header.gpus and (check := preflight_command(step, header.gpus)):
        own = [line._replace(text=check) if line.text == preflight_command(step) else line for line in own]
    opening = list(map(Line, jobs.header_lines(header)))
    if step.limits.not_posix:
        return opening + own
    if target.frozen or any(INDEX in line.text for line in lines):
        opening.append(Line(jobs.index_line(name)))
    if own and _may_fail_unnoticed(own[-1], lines):
        own = [*own, Line(jobs.CLOSING)]
    return opening + own


def stays(step: Step, command: Command, target: Target) -> bool:
    """Whether the command is written again where it stands, and not in the opening or in the follow-up."""
    return not is_managed(step, command) and not (command.role == "after" and target.follow_up)


def _opening(step: Step, target: Target, delivery: Delivery | None) -> list[str]:
    """What every shard runs before the step's own commands."""
    if not target.is_sharded:
        return []
    to_repeat = "" if delivery else _options_to_repeat(step, target)  # The runtime says it by itself.
    validator = None if target.is_named_jobs else guards.validator(target.count, target.dollar, target.goal, to_repeat)
    loader = delivery.loader if delivery else None
    of_a_matrix = []
    if step.matrix and not step.limits.not_posix:
        index = None if target.is_named_jobs else matrix.index_line(step.matrix, target.count)
        of_a_matrix = [matrix.combination_line(step.matrix, target.dollar), index]
    return [text for text in (*of_a_matrix, validator, preflight_command(step), loader) if text]


def _options_to_repeat(step: Step, target: Target) -> str:
    """Empty where a trap of ours would replace another: vLLM's generator sets one before the first command."""
    if step.dialect == vllm.NAME or not re.fullmatch(r"[\w:.-]{1,50}", step.key):
        return ""
    combination = f" --combination '{target.dollar}{COMBINATION}'" if step.matrix else ""
    return f"--step {step.key}{combination}"


def _opens(step: Step, entry: Entry) -> bool:
    return all(is_managed(step, command) for command in entry.commands)


def _sharded(step: Step, test: Command, target: Target, rank: Decimal) -> str:
    if not target.is_sharded:
        return test.text
    text = test.text
    if test.id in target.with_the_runtime:
        shards = target.shards_of[test.id]
        text = runtime_lines.with_split(text, test.id, shards, target.dollar, as_it_is=test.hides_path)
    if target.is_shared:
        return claims.claimed(text, step, test, target, rank)
    if target.is_named_jobs:
        return jobs.marked(text, step, test)
    return guards.guarded(text, step, test, target)


def _in_claiming_order(lines: list[Line], target: Target) -> list[Line]:
    """No test crosses a command that is no test."""
    position = {test_id: at for at, test_id in enumerate(target.order)}
    ordered = []
    for _, section in groupby(lines, key=lambda line: line.test is None):
        ordered += sorted(section, key=lambda line: position[line.test.id] if line.test else 0)
    return ordered


def _ranks(tests: Sequence[Command]) -> dict[str, Decimal]:
    """Numbers by which the tests' order can be told again once they have moved, by command id.

    A test keeps the rank that it has, so that a new one changes no other line.
    """
    present = [test.guard.rank if test.guard else None for test in tests]
    ranks = {}
    last = Decimal(0)
    for at, test in enumerate(tests):
        rank = present[at]
        if rank is None or rank <= last:
            following = next((later for later in present[at + 1 :] if later and later > last), None)
            rank = _between(last, following)
        ranks[test.id] = last = rank
    return ranks


def _between(low: Decimal, high: Decimal | None) -> Decimal:
    step = Decimal(1)
    while high is not None and low + step >= high and step > _FINEST_RANK:
        step /= 10
    return low + step


def _may_fail_unnoticed(line: Line, lines: list[Line]) -> bool:
    """Whether it is set-up that the whole step would go on after, even if it failed."""
    if line is lines[-1] or line.test or runtime_lines.read_loader(line.text):
        return False
    return "&&" in line.text or "! " in line.text or any("set +" in other.text for other in lines)
