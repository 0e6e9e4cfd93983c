"""The reply of vLLM's timing endpoint: one step's times by file and by test, each summed up over builds."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.parsing import validated
from shardplan.history.paths import respell
from shardplan.model import MAX_SECONDS, MEDIANS, Command, Job, Run, Step

_PREVIEW_LENGTH = 80  # The reply names a command by this many of its first characters.


def _in_seconds(milliseconds: float) -> float:
    if type(milliseconds) in (int, float) and 0 <= milliseconds <= MAX_SECONDS * 1000:
        return milliseconds / 1000
    raise ValueError(f"{repr(milliseconds)[:60]} is not a time in milliseconds")


_Seconds = Annotated[float, PlainValidator(_in_seconds)]


class _Fields(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)


class _Test(_Fields):
    nodeid: str = Field(min_length=1)
    seconds: _Seconds = Field(alias="observedMs")


class _File(_Fields):
    file: str = Field(min_length=1)
    seconds: _Seconds = Field(alias="observedMs")
    command: str | None = None  # Its preview.
    tests: list[_Test] | None = None


class _Reply(_Fields):
    step: str | None = Field(None, alias="stepKey")
    setup_s: _Seconds | None = Field(None, alias="setupMs")
    files: list[_File]


def starts_a_reply(head: bytes) -> bool:
    return b'"observedMs"' in head


def is_reply(file: TimingFile) -> bool:
    reply = file.json
    if not isinstance(reply, dict) or not isinstance(reply.get("files"), list):
        return False
    if "setupMs" in reply:
        return True
    return any(isinstance(entry, dict) and "observedMs" in entry for entry in reply["files"])


def read_reply(file: TimingFile, context: Context) -> list[Job]:
    reply = validated(_Reply, file.json, file.name, "vLLM's timings")
    key = reply.step or context.step or _step_that_ran(reply.files, context.steps)
    if not key:
        context.warn(f"{file.name}: its step is not known, so its set-up time is left out; pass --step KEY")
    commands: Sequence[Command] = ()
    for step in context.steps:
        if key and key in (step.key, step.generated_key):
            commands = step.tests
            break

    runs: dict[tuple[str, int], Run] = {}
    for timed in reply.files:
        owners = [(command.text, command.nth) for command in _commands_that_ran(timed, commands)]
        if len(owners) > 1:
            alike = f"{len(owners)} commands start alike and run {timed.file}"
            context.warn(f"{file.name}: {alike}, so each gets its whole time")
        times = {timed.file: timed.seconds}
        for test in timed.tests or ():
            times[test.nodeid] = test.seconds
        # With no owner the preview is kept, and any command that selects the file may borrow its time.
        for text, nth in owners or [(timed.command or "", 1)]:
            tests = runs.setdefault((text, nth), Run(text, nth)).tests
            # A file is listed once for each preview that it has had.
            for name, seconds in times.items():
                tests[name] = max(seconds, tests.get(name, 0))
    # Each reply sums up much the same builds as the one before. Under one name, it replaces that one.
    job = Job(
        step=key,
        build=MEDIANS,
        setup_s=reply.setup_s if key else None,
        source=MEDIANS,
        runs=list(runs.values()),
    )
    return [job]


def _step_that_ran(files: Sequence[_File], steps: Sequence[Step]) -> str:
    """The key of the one step that heads a family and has all of the reply's commands, or nothing."""
    previews = {_comparable(timed.command) for timed in files}
    keys = []
    for step in steps:
        if previews and step.head is step and previews <= set(map(_preview_of, step.tests)):
            keys.append(step.key)
    return keys[0] if len(keys) == 1 else ""


def _commands_that_ran(timed: _File, commands: Sequence[Command]) -> list[Command]:
    """Long commands can have one preview, and an edit or a guard changes it. The file then shows which one ran."""
    alike = [command for command in commands if _preview_of(command) == _comparable(timed.command)]
    if len(alike) == 1:
        return alike
    selecting = [command for command in alike or commands if _selects(command, timed.file)]
    return selecting if alike or len(selecting) == 1 else []


def _selects(command: Command, path: str) -> bool:
    folder = command.folder.path.as_posix()
    return any(respell({path}, call, folder) for call in command.calls)


def _preview_of(command: Command) -> str:
    return _comparable(command.text[:_PREVIEW_LENGTH])


def _comparable(preview: str | None) -> str:
    """The generator takes quotes and `$` out of a preview, and a log may change its blanks."""
    return re.sub(r"""[\s"'$]""", "", preview or "")
