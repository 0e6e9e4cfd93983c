"""What in a step would make its shards get in each other's way on one machine."""

import re
from collections.abc import Iterator

from shardplan.errors import InputError
from shardplan.model import Command, Step
from shardplan.run.local.devices import Gpus
from shardplan.run.local.inventory import CUDA, HIP, ROCR, VISIBILITY
from shardplan.text import shortened

_QUOTED_CHARACTERS = 80
_ONE_AT_A_TIME = "If they clash, pass --at-once 1."
_PATH_OPTION = re.compile(r"--(?:basetemp|junit-?xml|html|report-log|json-report-file|log-file)[= ]([^\s;&|]+)")
_USES_LAST_FAILED = re.compile(r"--(lf|last-failed|sw|stepwise)\b")


def refuse_escapes(step: Step, gpus: Gpus) -> None:
    """Raises InputError if a command would take a shard off its GPUs."""
    for command in step.commands:
        for variable in _confining_variables(gpus):
            if _picks_gpus(command.text, variable):
                first = ",".join(map(str, range(step.gpus)))
                message = f"{_quoted(command)} sets {variable}, so it would leave the GPUs that its shard is given"
                hint = f"Derive the value from the variable itself, or let the shards take turns: --devices {first}."
                raise InputError(message, place=f"{step.path}:{command.line}", hint=hint)


def warnings_for(step: Step, gpus: Gpus) -> Iterator[str]:
    if gpus.are_handed_out or gpus.are_hidden:
        for variable in sorted(step.env.keys() & set(VISIBILITY)):
            yield f"the step's env sets {variable}; each shard gets its own GPUs instead"
    for command in step.commands:
        yield from _files_that_pick_gpus(command, gpus)
        if len(gpus.slots) > 1:
            yield from _shared_writes(command)


def uses_pytests_cache(step: Step) -> bool:
    """Whether some pytest chooses its tests by what an earlier one left in `.pytest_cache`."""
    texts = list(step.env.values())
    for command in step.commands:
        texts.append(command.text)
        texts += [file.text for file in command.effects.files_read]
    return any(map(_USES_LAST_FAILED.search, texts))


def _confining_variables(gpus: Gpus) -> tuple[str, ...]:
    """A command's own indexes count from 0, so they do no harm where every shard has the machine's first GPUs."""
    if all(slot == tuple(map(str, range(len(slot)))) for slot in gpus.slots):
        return ()
    # With AMD's, the other two count within the shard's own GPUs.
    return (ROCR,) if gpus.is_amd else (CUDA, HIP)


def _files_that_pick_gpus(command: Command, gpus: Gpus) -> Iterator[str]:
    """A script may never reach such a line, so this is no reason to refuse."""
    for file in command.effects.files_read:
        for variable in _confining_variables(gpus):
            if _picks_gpus(file.text, variable):
                yield f"{file.name} sets {variable}, so what it starts may use another shard's GPUs"


def _shared_writes(command: Command) -> Iterator[str]:
    if command.role == "setup" and command.effects.prepares:
        yield f"every shard runs {_quoted(command)} in this one checkout, at the same time. {_ONE_AT_A_TIME}"
    if command.role != "test" or not _is_cut(command):
        return
    # The runtime gives each shard a name of its own for a report that the step uploads.
    renamed = command.split.planned.reports if command.split else []
    paths = set(command.effects.outputs)
    paths.update(command.folder.locate(name).as_posix() for name in _PATH_OPTION.findall(command.text))
    for path in sorted(paths.difference(renamed)):
        if "$" not in path:
            yield f"each shard's part of {_quoted(command)} writes over the same {path}"


def _is_cut(command: Command) -> bool:
    """In a shared step, other shards may take parts of a command that has one owner."""
    has_parts = bool(command.split and command.split.planned.units)
    return has_parts or bool(command.guard and len(command.guard.shards) > 1)


def _picks_gpus(text: str, variable: str) -> bool:
    """A value that hides every GPU, or that is made from the shard's own list, stays within that list."""
    harmless = rf"""\b{variable}=(""|''|-1|["']-1["'])?(?=[\s;]|$)|\b{variable}=[^\n;]*\$\{{?{variable}\b"""
    changes = rf"\b{variable}=|(\bunset\b[\w \t-]*|-u) {variable}\b"
    return bool(re.search(changes, re.sub(harmless, "", text)))


def _quoted(command: Command) -> str:
    return f"`{shortened(command.text, _QUOTED_CHARACTERS)}`"
