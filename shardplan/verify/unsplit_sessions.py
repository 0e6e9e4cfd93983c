"""Finds the pytest sessions of a cut command that left no manifest. Those lost the runtime, and were not split."""

import posixpath
from collections.abc import Iterable, Sequence

from shardplan.commands import Session
from shardplan.history import Log, Manifest, Report, manifests_in
from shardplan.model import file_of
from shardplan.pipeline import Script


def unsplit_sessions(log: Log, script: Script | None, source: str) -> dict[str, int]:
    """Their number, by the command's text."""
    found = {}
    for report in log.evidence.reports:
        manifests = manifests_in((log.manifest_lines[at] for at in report.lines), source)
        if not manifests or not _is_cut_by_the_runtime(manifests[0]) or _shares_its_header(report, script):
            continue
        if report.failed_imports:
            found[manifests[0].planned.command] = report.failed_imports
        if any(map(_inner_sessions_look_top_level, manifests)):
            continue
        sessions = [log.sessions[at] for at in report.sessions if at in log.evidence.ran_tests]
        # A quiet session prints no opening line, so equal numbers may still hide one that ran other files.
        surplus = len(sessions) - sum(manifest.ranks for manifest in manifests)
        if count := max(surplus, _with_only_unknown_files(sessions, manifests)):
            found[manifests[0].planned.command] = count + report.failed_imports
    return found


def _is_cut_by_the_runtime(manifest: Manifest) -> bool:
    if manifest.is_shared:
        return len(manifest.planned.shards) > 1 or manifest.left_some
    return manifest.format > 1 and not manifest.names and len(manifest.planned.shards) > 1


def _shares_its_header(report: Report, script: Script | None) -> bool:
    """Under a dialect's header for several commands, a session may be another command's."""
    if script is None or not 0 < report.entry <= len(script.entries):
        return False
    return len(script.entries[report.entry - 1].commands) > 1


def _inner_sessions_look_top_level(manifest: Manifest) -> bool:
    """A quiet session has no opening line to enclose the output of a pytest that one of its tests starts."""
    return manifest.quiet and (manifest.state != "passed" or manifest.shows_output)


def _with_only_unknown_files(sessions: Sequence[Session], manifests: Sequence[Manifest]) -> int:
    known: set[str] = set()
    for manifest in manifests:
        known |= _file_names(manifest.tests)
    return sum(bool(session.seconds) and known.isdisjoint(_file_names(session.seconds)) for session in sessions)


def _file_names(tests: Iterable[str]) -> set[str]:
    """Folders are left out, since a log and a manifest may spell them from different places."""
    return {posixpath.basename(file_of(name)) for name in tests}
