"""The reply of vLLM's timing endpoint: one step's times by file and by test, each summed up over builds."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardplan.commands import respell
from shardplan.errors import InputError
from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.model import MAX_SECONDS, MEDIANS, Command, Job, Run, Step

_PREVIEW_LENGTH = 80  # The reply names a command by this many of its first characters.
_HINT = "Download the reply again."


class _TimedFile(NamedTuple):
    preview: str
    path: str
    seconds: dict[str, float]  # Of the file itself, and of those of its tests that the reply lists.


def starts_a_reply(head: bytes) -> bool:
    return b'"observedMs"' in head


def _recognise(file: TimingFile) -> bool:
    reply = file.json
    if not isinstance(reply, dict) or not isinstance(reply.get("files"), list):
        return False
    return "setupMs" in reply or any(isinstance(entry, dict) and "observedMs" in entry for entry in reply["files"])


def _read(file: TimingFile, context: Context) -> list[Job]:
    reply = file.json
    timed_files = [_timed_file(entry, f"{file.name}: files[{at}]") for at, entry in enumerate(reply["files"])]
    key = _text_or_nothing(reply.get("stepKey")) or context.step or _step_that_ran(timed_files, context.steps)
    setup_s = None
    if not key:
        context.warn(f"{file.name}: its step is not known, so its set-up time is left out; pass --step KEY")
    elif reply.get("setupMs") is not None:
        setup_s = _seconds(reply["setupMs"], f"{file.name}: setupMs")
    commands = next((step.tests for step in context.steps if key and key in (step.key, step.generated_key)), [])
    runs = _runs(timed_files, commands, file, context)
    # Each reply sums up much the same builds as the one before. Under one name, it replaces that one.
    return [Job(key, build=MEDIANS, setup_s=setup_s, source=MEDIANS, runs=runs)]


def _timed_file(entry: Any, place: str) -> _TimedFile:
    path = _name(entry, "file", place)
    seconds = {path: _seconds(entry.get("observedMs"), place)}
    tests = entry.get("tests") or []
    if not isinstance(tests, list):
        raise InputError("`tests` is not a list", place=place, hint=_HINT)
    for at, test in enumerate(tests):
        test_place = f"{place}.tests[{at}]"
        test_id = _name(test, "nodeid", test_place)
        seconds[test_id] = _seconds(test.get("observedMs"), test_place)
    return _TimedFile(_text_or_nothing(entry.get("command")), path, seconds)


def _name(entry: Any, field: str, place: str) -> str:
    if not isinstance(entry, dict) or not _text_or_nothing(entry.get(field)):
        raise InputError(f"has no `{field}`", place=place, hint=_HINT)
    return _text_or_nothing(entry[field])


def _text_or_nothing(value: object) -> str:
    return value.strip() if isinstance(value, str) else ""


def _seconds(milliseconds: Any, place: str) -> float:
    if type(milliseconds) in (int, float) and 0 <= milliseconds <= MAX_SECONDS * 1000:
        return float(milliseconds) / 1000
    raise InputError(f"{repr(milliseconds)[:60]} is not a time in milliseconds", place=place, hint=_HINT)


def _step_that_ran(timed_files: Sequence[_TimedFile], steps: Sequence[Step]) -> str:
    """The key of the one step that has all of the reply's commands, or nothing. A mirror has to be named."""
    previews = {_comparable(timed.preview) for timed in timed_files}
    keys = []
    for step in steps:
        if previews and not step.parent and previews <= set(map(_preview_of, step.tests)):
            keys.append(step.key)
    return keys[0] if len(keys) == 1 else ""


def _runs(
    timed_files: Sequence[_TimedFile], commands: Sequence[Command], file: TimingFile, context: Context
) -> list[Run]:
    runs: dict[tuple[str, int], Run] = {}
    for timed in timed_files:
        owners = [(command.text, command.nth) for command in _commands_that_ran(timed, commands)]
        if len(owners) > 1:
            context.warn(
                f"{file.name}: {len(owners)} commands start alike and run {timed.path}, so each gets its whole time"
            )
        # With no owner the preview is kept, and any command that selects the file may borrow its time.
        for text, nth in owners or [(timed.preview, 1)]:
            tests = runs.setdefault((text, nth), Run(text, nth)).tests
            # A file is listed once for each preview that it has had.
            tests.update({name: max(seconds, tests.get(name, 0)) for name, seconds in timed.seconds.items()})
    return list(runs.values())


def _commands_that_ran(timed: _TimedFile, commands: Sequence[Command]) -> list[Command]:
    """Long commands can share a preview, and an edit or a guard changes it. The file then shows which one ran."""
    alike = [command for command in commands if _preview_of(command) == _comparable(timed.preview)]
    if len(alike) == 1:
        return alike
    selecting = [command for command in alike or commands if _selects(command, timed.path)]
    return selecting if alike or len(selecting) == 1 else []


def _selects(command: Command, path: str) -> bool:
    return any(respell({path}, call, command.folder.path.as_posix()) for call in command.calls)


def _preview_of(command: Command) -> str:
    return _comparable(command.text[:_PREVIEW_LENGTH])


def _comparable(preview: str) -> str:
    """The generator takes quotes and `$` out of a preview, and a log may change its blanks."""
    return re.sub(r"""[\s"'$]""", "", preview)


FORMAT = Format("vLLM timings", "vLLM's timings", precedence=25, recognise=_recognise, read=_read)
