"""The reply of vLLM's timing endpoint: one step's times by file and by test, each summed up over builds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from shardplan.errors import InputError
from shardplan.history.formats.source import Context, TimingFile
from shardplan.history.logs.parsing import validated
from shardplan.history.paths import respell
from shardplan.model import MAX_SECONDS, MEDIANS, Command, Job, Run, Step
from shardplan.pipeline import commands_named
from shardplan.quantities import plural

_PERCENTILE = 0.8  # The endpoint's own, over the builds in which a command had one preview.
_STEPS_NAMED = 3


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
    builds: int = 1
    tests: list[_Test] | None = None


class _Reply(_Fields):
    step: str | None = Field(None, alias="stepKey")
    setup_s: _Seconds | None = Field(None, alias="setupMs")
    files: list[_File]


def has_times(text: bytes) -> bool:
    return b'"observedMs"' in text


def is_reply(file: TimingFile) -> bool:
    reply = file.json
    if not isinstance(reply, dict) or not isinstance(reply.get("files"), list):
        return False
    if "setupMs" in reply:
        return True
    return any(isinstance(entry, dict) and "observedMs" in entry for entry in reply["files"])


def read_reply(file: TimingFile, context: Context) -> list[Job]:
    reader = ReplyReader(context)
    job = reader.read(file)
    reader.warn_of_doubts()
    return [job]


class ReplyReader:
    """Reads any number of replies, and has one warning for them all."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._steps_in_doubt: list[str] = []
        self._files_in_doubt: set[str] = set()

    def read(self, file: TimingFile) -> Job:
        """Raises InputError for a reply that is damaged."""
        context = self._context
        reply = validated(_Reply, file.json, file.name, "vLLM's timings")
        key = reply.step or context.step or _step_that_ran(reply.files, context.steps)
        if not key:
            context.warn(f"{file.name}: its step is not known, so its set-up time is left out; pass --step KEY")
        return self._job(key, reply.files, reply.setup_s if key else None)

    def read_together(self, files: Mapping[str, TimingFile], key: str) -> Job:
        """The replies for a step and its named jobs, by the key that each was asked for and must be about."""
        replies = []
        for asked_for, file in files.items():
            replies.append(validated(_Reply, file.json, file.name, "vLLM's timings"))
            if replies[-1].step not in (None, asked_for):
                raise InputError("is about another step", place=file.name)
        setups = [reply.setup_s for reply in replies if reply.setup_s is not None]
        return self._job(key, [timed for reply in replies for timed in reply.files], max(setups, default=None))

    def _job(self, key: str, files: Sequence[_File], setup_s: float | None) -> Job:
        commands: Sequence[Command] = ()
        for step in self._context.steps:
            if key and key in (step.key, step.generated_key):
                commands = step.tests
                break
        # Each reply sums up much the same builds as the one before. Under one name, it replaces that one.
        return Job(step=key, build=MEDIANS, setup_s=setup_s, source=MEDIANS, runs=self._runs(key, files, commands))

    def warn_of_doubts(self) -> None:
        keys = list(dict.fromkeys(self._steps_in_doubt))
        if not keys:
            return
        steps = ", ".join(keys[:_STEPS_NAMED])
        if len(keys) > _STEPS_NAMED:
            steps += f" and {len(keys) - _STEPS_NAMED} more"
        files = f"{plural(len(self._files_in_doubt), 'file')}, such as {min(self._files_in_doubt)}"
        self._context.warn(f"in {steps}, commands that start alike run {files}, so each gets a file's whole time")

    def _runs(self, key: str, files: Sequence[_File], commands: Sequence[Command]) -> list[Run]:
        """A file is listed once for each preview that its command has had. Those are other builds, and never add up."""
        named = {preview: commands_named(preview or "", commands) for preview in {timed.command for timed in files}}
        certain: dict[tuple[str, int, str], list[_File]] = defaultdict(list)
        guessed: dict[tuple[str, int, str], list[_File]] = defaultdict(list)
        in_doubt = set()
        for timed in files:
            alike = named[timed.command]
            if len(alike) == 1:
                certain[alike[0].text, alike[0].nth, timed.file].append(timed)
                continue
            # Long commands can have one preview, and an edit changes it. The file then shows which one ran.
            owners = [(each.text, each.nth) for each in alike or commands if _selects(each, timed.file)]
            # With no owner the preview is kept, and any command that selects the file may borrow its time.
            for text, nth in owners or [(timed.command or "", 1)]:
                guessed[text, nth, timed.file].append(timed)
                if len(owners) > 1:
                    in_doubt.add((text, nth, timed.file))
        for _, _, path in in_doubt - certain.keys():
            self._steps_in_doubt.append(key)
            self._files_in_doubt.add(path)

        runs: dict[tuple[str, int], Run] = {}
        for (text, nth, path), listings in (guessed | certain).items():
            timed = _at_the_percentile(listings)
            tests = runs.setdefault((text, nth), Run(text, nth)).tests
            tests[path] = timed.seconds
            for test in timed.tests or ():
                tests[test.nodeid] = test.seconds
        return list(runs.values())


def _at_the_percentile(listings: list[_File]) -> _File:
    """Each counts once for each of its builds, so one slow build under a preview of its own does not set the time."""
    *faster, slowest = sorted(listings, key=lambda timed: timed.seconds)
    builds_to_cover = _PERCENTILE * sum(timed.builds for timed in listings)
    for timed in faster:
        builds_to_cover -= timed.builds
        if builds_to_cover < 0:
            return timed
    return slowest


def _step_that_ran(files: Sequence[_File], steps: Sequence[Step]) -> str:
    """The key of the one step that heads a family and has all of the reply's commands, or nothing."""
    previews = {timed.command or "" for timed in files}
    keys = []
    for step in steps:
        if previews and step.head is step and all(commands_named(preview, step.tests) for preview in previews):
            keys.append(step.key)
    return keys[0] if len(keys) == 1 else ""


def _selects(command: Command, path: str) -> bool:
    folder = command.folder.path.as_posix()
    return any(respell({path}, call, folder) for call in command.calls)
