"""Works out which step, and which script, a job log is of."""

from collections.abc import Sequence
from dataclasses import replace

from shardplan.commands import calls_in
from shardplan.config import Settings, StepSettings
from shardplan.history.logs.log import Header, Log
from shardplan.history.logs.pytest_output import Session
from shardplan.history.paths import respell
from shardplan.model import Command, Entry, Step, command_name, file_of
from shardplan.pipeline import Script, is_only_a_launcher, preview, read_script, scripts_of

# A header shows 80 characters of its command, less its quotes, so a preview of this length may have been cut.
_CUT_PREVIEW_CHARACTERS = 76
# Each session is held against every test command, so only the first sessions of a long log are.
_SESSIONS_COMPARED = 50


def step_that_ran(log: Log, steps: Sequence[Step], settings: Settings) -> str:
    """The key of the step that the log is of. It is empty unless exactly one of `steps` agrees with the log."""
    if log.job:
        return log.job.step
    echoed = {command_name(command.text) for command in _echoed_script(log, None, settings.for_step("")).commands}
    candidates = [step for step in steps if step.tests and not step.inherits_commands]
    agreeing = []
    for step in candidates:
        if all(command_name(test.text) in echoed for test in step.tests):
            agreeing.append(step)
    if not agreeing and (log.headers or log.sessions or log.claims.job):
        agreeing = [step for step in candidates if any(_fits(script, log) for script in scripts_of([step]))]
    return agreeing[0].key if len(agreeing) == 1 else ""


def scripts_of_log(log: Log, key: str, steps: Sequence[Step], settings: Settings) -> list[Script]:
    """What a job of the step `key` may have run, likeliest first, where its log is all that we have of it."""
    local_steps = [step for step in steps if step.key == key]
    count = local_steps[0].count if local_steps else None
    if local_steps and is_only_a_launcher(log.script):
        return scripts_of(local_steps)
    return [_echoed_script(log, count, settings.for_step(key)), *scripts_of(local_steps)]


def fitting_script(log: Log, candidates: Sequence[Script], settings: StepSettings) -> Script | None:
    """The first candidate that agrees with the log, or else the script that the log's headers spell out."""
    for script in candidates:
        if _fits(script, log):
            return script
    for script in candidates:
        if script.header and _is_of_the_job(script, log) and _fits_by_former_ids(script, log):
            return script
    previews = {header.number: header.preview for header in log.headers if header.number}
    if not previews or max(previews) > len(log.headers):
        return None
    entries = [_entry_from_preview(previews.get(number, ""), settings) for number in range(1, max(previews) + 1)]
    return Script(entries, stops_at_failure=False)


def may_have_started(command: Command, session: Session) -> bool:
    calls = calls_in(command.text)
    files = {file_of(name) for name in session.seconds}
    if calls and files:
        return any(call.by_package or respell(files, call) for call in calls)
    return command.role == "test" and bool(calls or files)


def _echoed_script(log: Log, count: int | None, settings: StepSettings) -> Script:
    script = read_script(log.script, count, settings)
    if log.headers or log.claims.job:
        return script
    # Output that came within the same millisecond looks like more of the script.
    entries = list(script.entries)
    while entries and all(command.role == "unclear" for command in entries[-1].commands):
        entries.pop()
    return replace(script, entries=entries)


def _is_of_the_job(script: Script, log: Log) -> bool:
    """A named job that failed before its commands printed nothing to tell it by."""
    if script.header is None:
        return log.job is None
    return script.header.name == log.job or not (log.job or log.headers or log.sessions)


def _fits_by_former_ids(script: Script, log: Log) -> bool:
    """A test that was edited by hand, or that holds a variable, prints the id that it was written with."""
    ids = {command.guard.marker for command in script.commands if command.guard}
    return not any(header.number or header.id not in ids for header in log.headers)


def _fits(script: Script, log: Log) -> bool:
    if not _is_of_the_job(script, log):
        return False
    if log.claims.job:
        return log.claims.by_command.keys() <= script.by_printed_id.keys()
    if log.markers:
        ids = {command.id for command in script.commands}
        return all(marker.id in ids for marker in log.markers)
    if log.headers:
        return all(_announces_its_entry(header, script) for header in log.headers)
    tests = [command for command in script.commands if command.role == "test"]
    for session in log.sessions[:_SESSIONS_COMPARED]:
        if not any(may_have_started(test, session) for test in tests):
            return False
    return bool(tests)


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
