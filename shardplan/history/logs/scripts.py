"""Works out which step, and which script, a job log is of."""

from collections.abc import Sequence
from dataclasses import replace

from shardplan.config import Settings, StepSettings
from shardplan.history.logs.scan import Header, Opener, ScannedLog
from shardplan.history.logs.sections import marker_of, may_have_started
from shardplan.model import Entry, Step, command_name
from shardplan.pipeline import Script, is_only_a_launcher, preview, read_script, scripts_of

# A header shows 80 characters of its command, less its quotes, so a preview of this length may have been cut.
_CUT_PREVIEW_CHARACTERS = 76
# Each session is held against every test command, so only the first sessions of a long log are.
_SESSIONS_COMPARED = 50


def step_of_log(log: ScannedLog, steps: Sequence[Step], settings: Settings, likeliest: str = "") -> str:
    """The key of the one step that agrees with the log, or else `likeliest`."""
    key = log.named_job.step if log.named_job else _step_that_agrees(log, steps, settings)
    if not key or (likeliest in heirs_of(key, steps) and not log.headers):
        return likeliest
    return key


def heirs_of(key: str, steps: Sequence[Step]) -> list[str]:
    """The steps that inherit its commands. They print what it does, but for headers."""
    return [step.key for step in steps if step.inherits_commands and step.head.key == key]


def steps_of_log(log: ScannedLog, key: str, steps: Sequence[Step]) -> list[Step]:
    """The steps here that have this key, each with the values of any combination that the log names."""
    return [step.combination_named(log.combination) or step for step in steps if step.key == key]


def scripts_of_log(log: ScannedLog, key: str, steps: Sequence[Step], settings: Settings) -> list[Script]:
    """What a job of the step `key` may have run, likeliest first, where its log is all that we have of it."""
    local_steps = steps_of_log(log, key, steps)
    if local_steps and is_only_a_launcher(log.script):
        return scripts_of(local_steps)
    count = local_steps[0].count if local_steps else None
    return [_echoed_script(log, count, settings.for_step(key)), *scripts_of(local_steps)]


def fitting_script(log: ScannedLog, candidates: Sequence[Script], settings: StepSettings) -> Script | None:
    """The first candidate that agrees with the log, or else the script that the log's headers spell out."""
    for fits in (_fits, _fits_by_former_ids):
        for script in candidates:
            if fits(script, log):
                return script
    previews = {header.number: header.preview for header in log.headers if header.number}
    if not previews or max(previews) > len(log.headers):
        return None
    entries = []
    for number in range(1, max(previews) + 1):
        entries.append(_entry_from_preview(previews.get(number, ""), settings))
    return Script(entries, stops_at_failure=False)


def _step_that_agrees(log: ScannedLog, steps: Sequence[Step], settings: Settings) -> str:
    echoed = {command_name(command.text) for command in _echoed_script(log, None, settings.for_step("")).commands}
    candidates = [step for step in steps if step.tests and not step.inherits_commands]
    agreeing = []
    for step in candidates:
        if any(all(command_name(test.text) in echoed for test in each.tests) for each in step.combinations or [step]):
            agreeing.append(step)
    if not agreeing and (log.opener or log.sessions):
        for step in candidates:
            if any(_fits(script, log) for script in scripts_of([step])):
                agreeing.append(step)
    return agreeing[0].key if len(agreeing) == 1 else ""


def _echoed_script(log: ScannedLog, count: int | None, settings: StepSettings) -> Script:
    script = read_script(log.script, count, settings)
    if log.opener:
        return script
    # Output that came within the same millisecond looks like more of the script.
    entries = list(script.entries)
    while entries and all(command.role == "unclear" for command in entries[-1].commands):
        entries.pop()
    return replace(script, entries=entries)


def _fits(script: Script, log: ScannedLog) -> bool:
    if not _is_of_the_job(script, log):
        return False
    if log.opener is Opener.CLAIM:
        return log.command_ids <= script.by_printed_id.keys()
    if log.opener is Opener.MARKER:
        return log.command_ids <= {command.id for command in script.commands}
    if log.opener is Opener.HEADER:
        return all(_announces_its_entry(header, script) for header in log.headers)
    tests = [command for command in script.commands if command.role == "test"]
    for session in log.sessions[:_SESSIONS_COMPARED]:
        if not any(may_have_started(test, session) for test in tests):
            return False
    return bool(tests)


def _fits_by_former_ids(script: Script, log: ScannedLog) -> bool:
    """A named job's test that was edited by hand, or that holds a variable, prints the id that it was written with."""
    if script.header is None or log.headers or not _is_of_the_job(script, log):
        return False
    return not log.opener or log.command_ids <= set(map(marker_of, script.commands))


def _is_of_the_job(script: Script, log: ScannedLog) -> bool:
    """A named job that failed before its commands printed nothing to tell it by."""
    if script.header is None:
        return log.named_job is None
    if log.named_job:
        return script.header.name == log.named_job
    return not log.opener and not log.sessions


def _announces_its_entry(header: Header, script: Script) -> bool:
    if header.total != len(script.entries) or not 0 < header.number <= header.total:
        return False
    entry = script.entries[header.number - 1]
    return preview(entry.text).startswith(preview(header.preview))


def _entry_from_preview(text: str, settings: StepSettings) -> Entry:
    """The entry has no commands where the preview is not all of one: it was cut, or it lost a variable's `$`."""
    if len(text) < _CUT_PREVIEW_CHARACTERS and "BUILDKITE" not in text:
        entries = read_script(text, None, settings).entries
        if len(entries) == 1:
            return entries[0]
    return Entry(text, line=0)
