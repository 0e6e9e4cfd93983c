"""Tells tests, which go to one shard, from set-up, which runs on all. A role needs evidence; in doubt it says so."""

import re
from dataclasses import dataclass

from shardplan.commands import shell
from shardplan.commands.safety.coverage import is_coverage_report
from shardplan.config import StepSettings, matches
from shardplan.model import Effects, Role

_NAMED_LIKE_A_TEST = re.compile(r"(^|[-_./\s])((py|unit)?tests?|e2e|examples|spec|tox|nox|torchrun)($|[-_./:\s])")
_NAMED_LIKE_SET_UP = re.compile(r"(^|[/\s])(check|install|setup|prepare|download|bootstrap)([-_][\w-]*\.(sh|py)|\.sh)")
_STARTS_A_SCRIPT = re.compile(r"(\w+=\S* +)*((ba)?sh +\S|make\b|\S*/\S+)")


@dataclass(frozen=True)
class Verdict:
    role: Role
    why: str = ""  # What makes the role unclear. It completes a sentence about the command.


def role_from_settings(text: str, settings: StepSettings) -> Role | None:
    if matches(text, settings.after):
        return "after"
    if matches(text, settings.tests) or matches(text, settings.inside):
        return "test"
    if matches(text, settings.setup):
        return "setup"
    return None


def role_from_effects(text: str, effects: Effects, *, after_a_test: bool) -> Verdict:
    if after_a_test and is_coverage_report(text):
        return Verdict("after")
    if effects.doubt:
        return Verdict("unclear", effects.doubt)
    if after_a_test and effects.writes_outside:
        return Verdict("unclear", "writes outside the job once the tests before it have passed")
    if effects.runs_tests:
        return _verdict_on_a_test(text, effects)
    if after_a_test and effects.reads_files:
        return Verdict("unclear", "may read what an earlier test wrote")
    if starts_a_script(text) and is_named_like_a_test(text):
        # It may check things with the shell alone, and then every shard would repeat it.
        return Verdict("unclear", "is named like a test, but calls no test runner")
    return Verdict("setup")


def guess_by_name(text: str) -> Verdict | None:
    """For an unclear command of a finished job. The guess only decides whose time is whose, never where it runs."""
    if _NAMED_LIKE_SET_UP.search(text):
        return Verdict("setup")
    return Verdict("test") if _NAMED_LIKE_A_TEST.search(text) else None


def is_named_like_a_test(text: str) -> bool:
    return bool(_NAMED_LIKE_A_TEST.search(text)) and not _NAMED_LIKE_SET_UP.search(text)


def starts_a_script(text: str) -> bool:
    return bool(_STARTS_A_SCRIPT.match(text))


def _verdict_on_a_test(text: str, effects: Effects) -> Verdict:
    if effects.changes_shell:
        return Verdict("unclear", "is a test that also changes the shell's state")
    if effects.after_its_tests:
        return Verdict("unclear", f"is a test that then writes outside the job, with `{effects.after_its_tests[0]}`")
    is_a_runners_own_call = all(call.is_direct for call in effects.runner_calls) and not starts_a_script(text)
    if "&" in text and shell.ends_in_background(text) and not is_a_runners_own_call:
        return Verdict("unclear", "runs in the background, so it could be a test or a server")
    return Verdict("test")
