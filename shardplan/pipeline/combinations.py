"""Reads a matrix step's commands once for each combination, with its values filled in.

Each combination becomes a plain step. The matrix step keeps its author's text, and is taken to do all that they do.
"""

import glob
from collections.abc import Iterable, Sequence
from dataclasses import fields as dataclass_fields
from dataclasses import replace
from typing import Any

from shardplan.commands import CommandReader, shell
from shardplan.config import StepSettings, matches, with_entries
from shardplan.model import (
    MATRIX_TOKEN,
    Answer,
    Combination,
    Command,
    Effects,
    Entry,
    FollowUp,
    Obstacle,
    Route,
    Step,
    with_texts_changed,
)
from shardplan.pipeline import buildkite
from shardplan.pipeline import fields as field
from shardplan.pipeline.entries import Unreadable
from shardplan.pipeline.fields import Fields

_NAME_COMMANDS = ("tests", "setup", "after", "inside", "never_split")


def with_combinations(step: Step, fields: Fields, top: Fields) -> Step:
    """Raises Unreadable."""
    if not step.matrix:
        return step
    each = [_plain_step(step, combination, fields, top) for combination in step.matrix.combinations]
    step = _with_all_of(step, each)

    not_posix = next(filter(None, (other.limits.not_posix for other in each)), step.limits.not_posix)
    step = step.with_limits(not_posix=not_posix, no_guards=step.limits.no_guards or _value_that_ends_a_line(step))
    if any(other.may_fail_softly for other in each) and not step.may_fail_softly:
        why = "with `soft_fail` in an adjustment that job would also run when a shard has failed"
        step = step.with_limits(no_follow_up=Obstacle(step.line_of("matrix"), why))
    return step


def with_follow_up(step: Step, follow_up: FollowUp) -> Step:
    """A matrix step's follow-up job runs once for each combination."""
    each = []
    for other in step.combinations:
        assert other.combination
        copied = tuple(map(other.combination.filled, follow_up.copied))
        commands = tuple(map(other.combination.filled, follow_up.commands))
        each.append(replace(other, follow_up=replace(follow_up, copied=copied, commands=commands)))
    return replace(step, follow_up=follow_up, combinations=tuple(each))


def with_answers(step: Step, answers: Iterable[Answer]) -> Step:
    """Any step, as it would be read with these entries in its settings."""
    step = replace(step, settings=with_entries(step.settings, answers))
    if not step.combinations:
        return replace(step, entries=_read_again(step, step.entries, Combination({})))
    each = []
    for plain in step.combinations:
        assert plain.combination
        answered = replace(plain, settings=_filled_settings(step.settings, plain.combination))
        each.append(replace(answered, entries=_read_again(answered, step.entries, plain.combination)))
    return _with_all_of(step, each)


def _with_all_of(step: Step, each: Sequence[Step]) -> Step:
    entries = []
    for at, entry in enumerate(step.entries):
        alike = zip(entry.commands, *(other.entries[at].commands for other in each), strict=True)
        entries.append(replace(entry, commands=tuple(_of_all(step, own, others, each) for own, *others in alike)))
    return replace(step, entries=tuple(entries), combinations=tuple(each))


def _plain_step(step: Step, combination: Combination, fields: Fields, top: Fields) -> Step:
    own = with_texts_changed(dict(fields), combination.filled)
    plain = replace(
        buildkite.in_its_pipeline(step, own, top),
        combination=combination,
        label=combination.filled(step.label),
        settings=_filled_settings(step.settings, combination),
        plugins=field.plugins_in(own.get("plugins")),
        artifact_paths=field.artifact_paths_of(own),
        may_fail_softly=step.may_fail_softly or combination.may_fail_softly,
    )
    jobs = tuple(replace(job, entries=_read_again(plain, job.entries, combination)) for job in step.jobs)
    return replace(plain, entries=_read_again(plain, step.entries, combination), jobs=jobs)


def _filled_settings(settings: StepSettings, combination: Combination) -> StepSettings:
    """A setting names a command as it is written."""
    as_a_glob = Combination({name: glob.escape(value) for name, value in combination.values.items()})
    filled = {}
    for name in _NAME_COMMANDS:
        patterns = getattr(settings, name)
        with_values = list(filter(MATRIX_TOKEN.search, patterns))
        filled[name] = [*patterns, *map(combination.filled, with_values), *map(as_a_glob.filled, with_values)]
    return settings.model_copy(update=filled)


def _read_again(step: Step, entries: Sequence[Entry], combination: Combination) -> tuple[Entry, ...]:
    reader = CommandReader(step.settings, step.folder, step.env, step.conventions)
    found = []
    for entry in entries:
        commands = []
        for written in entry.commands:
            text = combination.filled(written.foreign_flags or written.text)
            guard = written.guard and replace(written.guard, body=combination.filled(written.guard.body))
            try:
                command = reader.read(text, written.line, guard, is_generated=step.is_generated)
            except shell.ShellSyntaxError as error:
                why = f"with {combination.name}, the command is not whole shell: {error}"
                raise Unreadable(written.line, why) from error
            command = replace(command, written_id=written.id)
            commands.append(replace(command, plan_reference=written.plan_reference, split=written.split))
        found.append(replace(entry, text=combination.filled(entry.text), commands=tuple(commands)))
    return tuple(found)


def _of_all(step: Step, written: Command, commands: Sequence[Command], each: Sequence[Step]) -> Command:
    """The command as it is written, with all that it does in any combination."""
    role, why = commands[0].role, ""
    for command, other in zip(commands, each, strict=True):
        if command.role == "unclear" and not why:
            role, why = "unclear", command.why
        elif command.role != role and not why:
            assert other.combination
            role, why = "unclear", f"has another role with {other.combination.name} than in its first combination"
    is_inside = matches(written.text, step.settings.inside)
    is_inside_alike = all(
        matches(command.text, other.settings.inside) == is_inside for command, other in zip(commands, each, strict=True)
    )
    folders = {command.folder for command in commands}
    routes = [command.route for command in commands]
    return replace(
        written,
        role=role,
        why=why,
        effects=_all_effects([command.effects for command in commands]),
        calls=tuple(dict.fromkeys(call for command in commands for call in command.calls)),
        can_be_cut=is_inside_alike and all(command.can_be_cut for command in commands),
        route=Route(
            tuple(dict.fromkeys(name for route in routes for name in route.hides)),
            any(route.plain_path for route in routes),
            next((route.problem for route in routes if route.problem), ""),
        ),
        # After `cd {{matrix}}` the files are in several folders, and a plan names them from the command's own.
        folder=folders.pop() if len(folders) == 1 else written.folder,
    )


def _all_effects(effects: Sequence[Effects]) -> Effects:
    merged: dict[str, Any] = {}
    for name in (each.name for each in dataclass_fields(Effects)):
        first, *others = values = [getattr(each, name) for each in effects]
        if isinstance(first, set):
            merged[name] = first.union(*others)
        elif isinstance(first, list):
            merged[name] = list(first)
            for items in others:
                merged[name] += [item for item in items if item not in merged[name]]
        elif name == "sets_errexit" and False in values:
            merged[name] = False
        else:
            merged[name] = next(filter(None, values), first)
    return Effects(**merged)


def _value_that_ends_a_line(step: Step) -> Obstacle | None:
    for test in step.tests:
        for other, command in step.in_each_combination(test):
            if shell.needs_a_line_of_its_own(command.text) and not shell.needs_a_line_of_its_own(test.text):
                assert other.combination
                why = f"with {other.combination.name}, `{test.text}` would swallow the end of its guard"
                return Obstacle(test.line, f"{why}; move that value's comment, line break, `;` or `&` to a script")
    return None
