"""Audits commands as wholes, by logs and claims records. Those show that a command ran, and not what it left out."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from shardplan.commands import calls_in
from shardplan.history import Manifest, Section, Session
from shardplan.model import file_of, is_within_a_file
from shardplan.verify.attempts import Attempt
from shardplan.verify.baseline import respelled
from shardplan.verify.results import AuditCode, StepAudit, on_shards
from shardplan.verify.sessions import Doubled
from shardplan.verify.step_run import Due, StepRun, tests_in


def check_whole_command(audit: StepAudit, run: StepRun, command: Due) -> None:
    text = command.text
    deciding = run.deciding(command)
    started = [attempt for attempt in deciding if attempt.started(command.id)]
    stopped = [attempt for attempt in started if not attempt.finished(command.id)]
    if why := _why_not_shown(run, command, is_started=bool(started)):
        audit.add("no-evidence", why, text)
    elif any(attempt.passed_earlier(command.id) for attempt in deciding):
        audit.commands += 1
        audit.seen.unlisted.update(targets_of(command))
    elif not started:
        report_never_started(audit, run, command)
    elif stopped and (stopped == started or not command.is_claimed):
        code: AuditCode = "missing-test" if stopped[0].is_green else "not-reached"
        how = "stopped before its end" if stopped[0].log else "failed or was stopped"
        audit.add(code, f"`{text}` {how}, on shard {stopped[0].index}", text)
    elif command.is_split:
        _check_printed_tests(audit, run, command, started)
        audit.add("no-evidence", f"`{text}` is split, and only manifests show what each part left out", text)
    else:
        audit.commands += 1
        if not any(attempt.log for attempt in started):
            audit.seen.unlisted.update(targets_of(command))
            audit.seen.needs_logs.append(text)
    if not command.is_split:
        check_one_holder(audit, run, command)


def _why_not_shown(run: StepRun, command: Due, *, is_started: bool) -> str:
    """Why the evidence could not show whether it ran. It is empty if it could."""
    blind = [attempt.shard for attempt in run.current if attempt.has_only_manifests]
    if len(blind) == len(run.current) or any(shard in command.may_run for shard in blind):
        wanted = "the claims records or the job logs" if command.is_claimed else "the job logs"
        return f"`{command.text}` leaves no manifest; give {wanted} too"
    if not (is_started or command.written or command.is_claimed):
        return f"the logs do not show `{command.text}`; run the audit where its pipeline is"
    return ""


def report_never_started(audit: StepAudit, run: StepRun, command: Due) -> None:
    text = command.text
    holders = set()
    for attempt in run.attempts:
        claim = attempt.claims.get(command.id)
        if attempt.started(command.id):
            holders.add(attempt.index)
        elif claim and claim.outcome == "taken" and claim.holder is not None:
            holders.add(claim.holder)
    # With no claims, a failed log that names no shard may be its owner's.
    might_have = holders or (command.may_run if command.is_claimed else [*command.may_run, None])
    if run.code_for_what_is_left(might_have) == "not-reached":
        audit.add("not-reached", f"`{text}` did not run: its shard failed before it", text)
    elif holders:
        audit.add("missing-test", f"`{text}` was claimed {on_shards(holders)}, and nothing shows that it ran", text)
    else:
        audit.add("missing-test", f"`{text}` ran on no shard", text)


def targets_of(command: Due) -> list[str]:
    """The folders, files and tests that it runs. Where its line does not say, it may run any."""
    targets: list[str] = []
    for call in calls_in(command.text):
        targets += call.targets or ["."]
    return targets or ["."]


def check_one_holder(audit: StepAudit, run: StepRun, command: Due) -> None:
    holders = set()
    for attempt in run.attempts:
        if attempt.started(command.id) or attempt.passed_earlier(command.id):
            holders.add(attempt.latest)
    if len(holders) > 1:
        report_doubled(audit, run, command, Doubled(command.text, f"`{command.text}` ran", holders))


def _check_printed_tests(audit: StepAudit, run: StepRun, command: Due, started: Iterable[Attempt]) -> None:
    printed_by: dict[str, set[Attempt]] = defaultdict(set)
    for attempt in started:
        section = attempt.sections.get(command.id)
        for name in filter(is_within_a_file, section.printed if section else ()):
            printed_by[name].add(attempt)
    for name, attempts in sorted(printed_by.items()):
        if len(attempts) > 1:
            report_doubled(audit, run, command, Doubled(name, f"{name} ran", attempts))


def report_doubled(audit: StepAudit, run: StepRun, command: Due, doubled: Doubled) -> None:
    shards = sorted(attempt.index for attempt in doubled.where)
    message = f"{doubled.what} {on_shards(shards)}"
    if command.is_claimed:
        attempts = [attempt for shard in shards for attempt in run.by_shard.get(shard, ())]
        message += f". {_why_claimed_twice(attempts, command)}"
    audit.add("doubled-test", message, doubled.name)


def _why_claimed_twice(attempts: list[Attempt], command: Due) -> str:
    for attempt in attempts:
        if attempt.has_no_store:
            return f"Shard {attempt.index} had no store: {attempt.why_no_store}"
    for scope in (command.id, ""):
        for attempt in attempts:
            if fault := attempt.store_fault(scope):
                return f"The store failed on shard {attempt.index}: {fault}"
    return "No shard recorded a fault, so they may have used different stores, or the store may have been emptied"


def check_logs(audit: StepAudit, run: StepRun) -> None:
    """What the logs show beside the commands that were due."""
    has_named_jobs = any(log.script and log.script.header for log in run.logs)
    for attempt in run.current:
        if attempt.log is None:
            continue
        if has_named_jobs and not attempt.log.script:
            audit.add("no-evidence", f"the log of shard {attempt.index} does not show that job's commands")
        for section in attempt.log.sections:
            _check_every_session_was_split(audit, attempt, section)
    if run.is_shared:
        _check_every_test_is_claimed(audit, run)
    if run.logs and not run.commands:
        _report_no_command(audit, run)

    # A log may spell the folders of a manifest's test in another way, and must not add it a second time.
    files = set(map(file_of, audit.seen.tests))
    for log in run.logs:
        for printed, name in respelled(log.printed_tests, files).items():
            audit.seen.add(name, skipped=log.printed_tests[printed])


def _report_no_command(audit: StepAudit, run: StepRun) -> None:
    if not run.is_shared:
        audit.add("no-evidence", "the logs do not show the step's commands; run it where its pipeline is")
    elif any(map(run.has_stopped, range(run.count))):
        audit.add("not-reached", "no test ran: no shard got past its set-up")
    else:
        audit.add("no-evidence", "no log shows a claim, so nothing shows that a test ran")


def _check_every_test_is_claimed(audit: StepAudit, run: StepRun) -> None:
    """A runner's call that was added to the step by hand has no claim, and so runs on every shard."""
    shards_of: dict[str, set[int]] = defaultdict(set)
    for attempt in run.current:
        if attempt.log and attempt.log.job.state == "passed":
            for command in tests_in(attempt.log):
                if not command.guard and (command.calls or command.effects.runner_calls):
                    shards_of[command.text].add(attempt.index)
    for text, shards in shards_of.items():
        if len(shards) > 1:
            audit.add("doubled-test", f"`{text}` has no claim, so it ran {on_shards(shards)}", text)


def _check_every_session_was_split(audit: StepAudit, attempt: Attempt, section: Section) -> None:
    """A pytest session of a cut command that left no manifest has lost the runtime."""
    manifests = section.manifests
    if not manifests or not _is_cut_by_the_runtime(manifests[0]):
        return
    count = section.failed_imports
    if not any(map(_inner_sessions_look_top_level, manifests)):
        sessions = [session for session in section.sessions if session.ran_tests and not session.after_manifests]
        surplus = len(sessions) - sum(manifest.ranks for manifest in manifests)
        # A quiet session prints no opening line, so equal numbers may still hide one that ran other files.
        count += max(surplus, _sessions_of_other_files(sessions, manifests))
    if count:
        text = manifests[0].planned.command
        message = (
            f"on shard {attempt.index}, {count} of the pytest sessions of `{text}` left no manifest, and so ran whole "
            "or not at all. Pass PYTEST_PLUGINS and PYTHONPATH on to each"
        )
        audit.add("unsplit-session", message, text)


def _is_cut_by_the_runtime(manifest: Manifest) -> bool:
    if manifest.names or manifest.outdated:
        return False
    return len(manifest.planned.shards) > 1 or (manifest.is_shared and manifest.left_some)


def _inner_sessions_look_top_level(manifest: Manifest) -> bool:
    """A quiet session has no opening line to enclose the output of a pytest that one of its tests starts."""
    return manifest.quiet and (manifest.state != "passed" or manifest.shows_output)


def _sessions_of_other_files(sessions: Iterable[Session], manifests: Iterable[Manifest]) -> int:
    known: set[str] = set()
    for manifest in manifests:
        known |= _file_names(manifest.tests)
    count = 0
    for session in sessions:
        if session.seconds and known.isdisjoint(_file_names(session.seconds)):
            count += 1
    return count


def _file_names(tests: Iterable[str]) -> set[str]:
    """Folders are left out, since a log and a manifest may spell them from different places."""
    return {posixpath.basename(file_of(name)) for name in tests}
