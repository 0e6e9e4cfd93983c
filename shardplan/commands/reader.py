"""Reads a step's commands in order, and tells tests, which go to one shard, from set-up, which runs on all.

A role needs evidence. Without any the role is "unclear", and a name alone can only make it so.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from shardplan.commands import shell
from shardplan.commands.hooks import as_hooks_leave_it
from shardplan.commands.route import route_of
from shardplan.commands.scope import Scope
from shardplan.commands.selection import calls_in, selections_inside, without_foreign_flags
from shardplan.commands.texts import remembered
from shardplan.commands.walk import effects_of
from shardplan.commands.wrappers import unwrapped
from shardplan.config import StepSettings, matches
from shardplan.model import Command, Conventions, Effects, Folder, Guard, Role, command_name

_NAMED_LIKE_A_TEST = re.compile(r"(^|[-_./\s])((py|unit)?tests?|e2e|examples|spec|tox|nox|torchrun)($|[-_./:\s])")
_NAMED_LIKE_SET_UP = re.compile(r"(^|[/\s])(check|install|setup|prepare|download|bootstrap)([-_][\w-]*\.(sh|py)|\.sh)")
_REPORTS_COVERAGE = re.compile(r"(.*/)?coverage (report|xml|html|json|lcov|combine|annotate)")
_STARTS_A_SCRIPT = re.compile(r"(\w+=\S* +)*((ba)?sh +\S|make\b|\S*/\S+)")


class CommandReader:
    """Each command meets the folder, variables, functions and traps that the set-up before it left."""

    def __init__(
        self,
        settings: StepSettings,
        folder: Folder,
        env: Mapping[str, str],
        conventions: Conventions,
        *,
        has_already_run: bool = False,
    ) -> None:
        """With `has_already_run` the commands are a finished job's, so a name may stand in for evidence."""
        self.folder = folder  # Where the next command starts.
        self._settings = settings
        self._env = env
        self._has_already_run = has_already_run
        self._conventions = conventions
        variables = as_hooks_leave_it(env)
        self._scope = Scope(folder, variables, fixed=dict(variables))
        self._times_seen: Counter[str] = Counter()
        self._roles_seen: set[Role] = set()

    def read(self, written: str, line: int, guard: Guard | None = None, *, is_generated: bool = False) -> Command:
        """The next command, given without its guard. Raises ShellSyntaxError if it is not whole shell.

        `is_generated` says that shardplan wrote the step's guards.
        """
        text = without_foreign_flags(written)
        effects, scope = self._follow(text)
        if guard and guard.subshell and effects.changes_shell and not role_from_settings(text, self._settings):
            # The parentheses are what keeps its state to itself, so they belong to the command.
            written = text = shell.in_subshell(text)
            effects, scope = self._follow(text)

        role, why = self._role_of(text, effects, has_our_guard=bool(guard) and is_generated)
        self._roles_seen.add(role)
        self._times_seen[command_name(text)] += 1
        command = Command(
            text,
            line,
            role,
            why,
            nth=self._times_seen[command_name(text)],
            folder=self.folder,
            effects=effects,
            calls=calls_in(text),
            can_be_cut=_is_plain_enough_to_cut(text, effects),
            route=route_of(text, effects, self._env),
            guard=guard,
            foreign_flags=written if written != text else None,
        )
        if role != "test":
            # It runs on every shard, so later commands meet what it left.
            self._scope = scope
            if effects.changes_shell:
                self.folder = scope.folder or _folder_after(text, self.folder)
        if matches(text, self._settings.inside):
            return replace(as_inside(command), role=role)
        return command

    def _follow(self, text: str) -> tuple[Effects, Scope]:
        scope = replace(self._scope.copy(), folder=self.folder, early_exits=list(self._scope.early_exits))
        # Many steps, and most mirrors, run the same command in the same state.
        followed = _followed_in(scope.state, self._conventions)
        if text not in followed:
            followed[text] = effects_of(text, scope, self._conventions), scope
        return followed[text]

    def _role_of(self, text: str, effects: Effects, *, has_our_guard: bool) -> tuple[Role, str]:
        """The role, and what makes it unclear."""
        role = role_from_settings(text, self._settings)
        if role == "test":
            return "test", ""
        if "after" in self._roles_seen and not effects.runs_tests and (role or not effects.doubt):
            return "after", ""  # It must keep its place behind the command that waits.
        if role:
            return role, ""

        follows_a_test = "test" in self._roles_seen
        if follows_a_test and _only_reports_coverage(text):
            return "after", ""
        if effects.doubt:
            if has_our_guard and (self._has_already_run or not effects.after_its_tests):
                return "test", ""  # The evidence was at hand when the guard was written.
            if self._has_already_run and (guess := _guess_by_name(text)):
                return guess, ""
            return "unclear", effects.doubt
        if why := _why_unclear(text, effects, follows_a_test=follows_a_test):
            return "unclear", why
        return "test" if effects.runs_tests else "setup", ""


def as_inside(command: Command) -> Command:
    """The command as it is read when the setting `inside` lists it."""
    return replace(command, role="test", why="", calls=selections_inside(command), can_be_cut=True)


def role_from_settings(text: str, settings: StepSettings) -> Role | None:
    if matches(text, settings.after):
        return "after"
    if matches(text, settings.tests) or matches(text, settings.inside):
        return "test"
    if matches(text, settings.setup):
        return "setup"
    return None


def starts_a_script(text: str) -> bool:
    return bool(_STARTS_A_SCRIPT.match(text))


def is_named_like_a_test(text: str) -> bool:
    return _guess_by_name(text) == "test"


def _guess_by_name(text: str) -> Role | None:
    """In a finished job the guess only decides whose time is whose, and never where a command runs."""
    if _NAMED_LIKE_SET_UP.search(text):
        return "setup"
    return "test" if _NAMED_LIKE_A_TEST.search(text) else None


def _only_reports_coverage(text: str) -> bool:
    if "coverage" not in text:
        return False
    programs = [" ".join(unwrapped(call.words)[:2]) for call in shell.calls(text) if call.words]
    return bool(programs) and all(map(_REPORTS_COVERAGE.fullmatch, programs))


def _why_unclear(text: str, effects: Effects, *, follows_a_test: bool) -> str | None:
    """For a command that was read to its end. It completes a sentence about the command."""
    if follows_a_test and effects.writes_outside:
        return "writes outside the job once the tests before it have passed"

    if not effects.runs_tests:
        if follows_a_test and effects.reads_files:
            return "may read what an earlier test wrote"
        if starts_a_script(text) and is_named_like_a_test(text):
            # It may check things with the shell alone, and then every shard would repeat it.
            return "is named like a test, but calls no test runner"
        return None

    if effects.changes_shell:
        return "is a test that also changes the shell's state"
    if effects.after_its_tests:
        return f"is a test that then writes outside the job, with `{effects.after_its_tests[0].text}`"
    is_a_runners_own_call = all(call.is_direct for call in effects.runner_calls) and not starts_a_script(text)
    if shell.ends_in_background(text) and not is_a_runners_own_call:
        return "runs in the background, so it could be a test or a server"
    return None


def _is_plain_enough_to_cut(text: str, effects: Effects) -> bool:
    """Whether it is one call of pytest, with nothing round it that must run only once."""
    if len(effects.runner_calls) != 1 or not effects.runner_calls[0].is_direct:
        return False
    if effects.doubt or effects.changes_shell or effects.after_its_tests:
        return False
    calls = calls_in(text)
    return len(calls) == 1 and calls[0].can_be_cut and not shell.ends_in_background(text)


def _folder_after(text: str, folder: Folder) -> Folder:
    """Where a `cd` leads that leaves the checkout, or that has a variable in it. No file is found there."""
    for call in shell.calls(text):
        if len(call.words) == 2 and call.program == "cd" and not call.in_subshell:
            folder = folder.entered(call.words[1])
    return folder


@remembered
def _followed_in(_state: object, _conventions: Conventions) -> dict[str, tuple[Effects, Scope]]:
    """What each command that was read in this state does, and the state that it leaves."""
    return {}
