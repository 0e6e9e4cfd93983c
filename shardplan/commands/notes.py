"""Fills in a command's `Effects`, call by call.

Paths are from the checkout's root, or as they are written where they lead elsewhere.
"""

import posixpath
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from shardplan.commands.programs import Kind
from shardplan.commands.purposes import purpose_of
from shardplan.commands.scope import SCRATCH, Scope
from shardplan.commands.shell import Call
from shardplan.commands.wrappers import unwrapped
from shardplan.model import CodeLine, Effects, FileText, RunnerCall, UnknownCall

# A file that holds these may read the index: by its name, by a prefix of it, or from the agent's file of variables.
_MAY_READ_THE_INDEX = re.compile(r"BUILDKITE_PARALLEL_JOB|\$\{!B|BUILDKITE_ENV(_JSON)?_FILE")
_FORCE = re.compile(r"-[a-zA-Z]*f[a-zA-Z]*|--force")
_NO_FILE = re.compile(r"/dev/|-?\d*$")
_JOBS_OWN_PLACE = re.compile(r"/tmp/|/var/tmp/|~|\$\{?(HOME|TMPDIR)\b|\$\(mktemp|[^/$]")
# pytest-cov's reports are left out, since the follow-up job makes those anew.
_OUTPUT_OPTION = re.compile(r"(?!--cov-)--?[\w-]*(junit|report|out|profile|html|result|log-file)[\w-]*")
_LOOKS_LIKE_A_PATH = re.compile(r"/|\.[a-zA-Z]")


class Notes:
    def __init__(self, text: str, *, is_a_trap: bool = False) -> None:
        self.text = text  # The command's own.
        self._is_a_trap = is_a_trap
        self.effects = Effects()
        self.written: set[str] = set()
        self._made_anew: set[str] = set()  # Those of them that it cannot have expected to find.
        self._files: dict[str, str] = {}
        self._last_requests: list[CodeLine] = []  # No test follows these, so they fetch nothing for one.

    def finished(self) -> Effects:
        self.effects.after_its_tests += self._last_requests
        self.effects.files_read = [FileText(name, text) for name, text in self._files.items()]
        return self.effects

    def add_file(self, path: Path, text: str) -> None:
        """Notes a script or a task file that the command runs."""
        self._files[str(path)] = text
        if not self.effects.reads_index and _MAY_READ_THE_INDEX.search(text):
            self.effects.reads_index = str(path)

    def add_doubt(self, why: str) -> None:
        self.effects.doubt = self.effects.doubt or why

    def add_unread_source(self, name: str) -> None:
        self.effects.unread_source = self.effects.unread_source or name

    def add_unknown_call(self, why: str, call: Call, scope: Scope) -> None:
        """It may do anything, so it is taken to read all that it names."""
        self.add_doubt(why)
        self.add_inputs(call.words[1:], scope)
        if call.is_reached:
            unknown = UnknownCall(code_of(call), purpose_of(unwrapped(call.words) or ("",)))
            self.effects.unknown_calls.append(unknown)
            if not unknown.serves_its_job:
                self._may_rely_on_the_tests(call)

    def add_call(self, kind: Kind, call: Call, scope: Scope) -> None:
        """Notes a call whose kind is known. One that writes is taken to write its last argument."""
        effects = self.effects
        program, *arguments = unwrapped(call.words) or [""]
        if kind == "test":
            self._add_test(call, arguments, scope)
        elif kind == "shell state":
            effects.changes_shell |= scope.is_step_shell and not call.in_subshell
        elif kind in ("reads", "copies"):
            effects.reads_files = True
            self.add_inputs(arguments if kind == "reads" else arguments[:-1], scope)
        elif program == "rm" and not any(map(_FORCE.fullmatch, arguments)):
            for word in arguments:
                self.add_input(word, scope)

        if kind in ("local", "writes", "copies"):
            self._prepare(" ".join(call.words), scope)
        if kind in ("writes", "copies"):
            if arguments:
                self._write(arguments[-1], scope, appends=True)
            self._look_at_destination(_archive_made_by(program, arguments) or call.words[-1], call, scope)
        if kind == "writes" and program in ("curl", "wget") and self._follows_tests(call):
            self._last_requests.append(code_of(call))

    def add_output(self, target: str, call: Call, scope: Scope, *, is_a_test: bool, appends: bool) -> None:
        """Notes a file that a redirection or `tee` writes."""
        if _NO_FILE.match(target):
            return
        self._write(target, scope, appends=appends)
        if is_a_test or (self.effects.runs_tests and call.piped_into):
            return
        self._look_at_destination(target, call, scope)
        self._prepare(f"{self.text} > {target}", scope)
        name = scope.expand(target)
        if appends and name.startswith("$") and not _JOBS_OWN_PLACE.match(name):
            # Every shard would add the same record, and other jobs may read it.
            self.add_doubt(f"appends to {target}, which may be a record outside the job")

    def add_input(self, word: str, scope: Scope) -> None:
        path = _path_of(word, scope)
        if path not in self._made_anew:
            self.effects.inputs.add(path)

    def add_inputs(self, arguments: Sequence[str], scope: Scope) -> None:
        """Any argument may name a file, or a folder whose files are read."""
        for word in filter(None, map(_without_option, arguments)):
            self.add_input(word, scope)
            folder = _path_of(word, scope)
            if not any(path.startswith(f"{folder}/") for path in self._made_anew):
                self.effects.inputs.add(f"{folder}/*")

    def _add_test(self, call: Call, arguments: list[str], scope: Scope) -> None:
        is_direct = scope.script is None and not scope.in_function
        is_direct &= not scope.container
        if scope.early_exits and not self.effects.runs_tests and call.is_reached:
            self.effects.early_exits = list(map(code_of, scope.early_exits))
        words = call.words
        if scope.caller and not scope.caller.words:
            words = tuple(word for word in words if word not in ("$@", "${@}", "$*"))
        self.effects.runner_calls.append(
            RunnerCall(words, scope.folder, is_direct, code_of(call), scope.branches, call.is_reached, scope.container)
        )
        self._last_requests.clear()
        for previous, word in pairwise(["", *arguments]):
            option = word.partition("=")[0] if word.startswith("-") else previous
            value = _without_option(word)
            if _OUTPUT_OPTION.fullmatch(option):
                if _LOOKS_LIKE_A_PATH.search(value):
                    self._write(value, scope, appends=False)
            elif value:
                self.add_input(value, scope)

    def _write(self, word: str, scope: Scope, *, appends: bool) -> None:
        path = _path_of(word, scope)
        self.written.add(path)
        if self.effects.runs_tests:
            self.effects.outputs.add(path)
        if not appends and not scope.branches:
            self._made_anew.add(path)

    def _prepare(self, what: str, scope: Scope) -> None:
        if scope.expand(what.rpartition(" ")[2]).startswith(SCRATCH):
            return
        # In a script that branches, the same line may run for one command and not for another.
        self.effects.prepares.add(f"{what}, in {self.text}" if scope.branches else what)

    def _look_at_destination(self, word: str, call: Call, scope: Scope) -> None:
        self.effects.writes_files = True
        if scope.locate(word) is None and not _JOBS_OWN_PLACE.match(scope.start_of(word)):
            self.effects.writes_outside = True
            self._may_rely_on_the_tests(call)

    def _may_rely_on_the_tests(self, call: Call) -> None:
        if self._follows_tests(call):
            self.effects.after_its_tests.append(code_of(call))

    def _follows_tests(self, call: Call) -> bool:
        return call.is_reached and (self._is_a_trap or self.effects.runs_tests)


def code_of(call: Call) -> CodeLine:
    return CodeLine(" ".join(call.words), call.file, call.line)


def _archive_made_by(program: str, arguments: list[str]) -> str | None:
    """It comes before the files that go into it."""
    if program == "tar" and len(arguments) > 1 and re.fullmatch(r"-?[a-zA-Z]*c[a-zA-Z]*f", arguments[0]):
        return arguments[1]
    return None


def _without_option(word: str) -> str:
    return word.partition("=")[2] if word.startswith("-") else word


def _path_of(word: str, scope: Scope) -> str:
    name = scope.expand(word)
    if scope.folder is None or name.startswith(("$", "~")):
        return name
    path = scope.locate(name) if name.startswith("/") else None
    return posixpath.normpath(path or scope.folder.locate(name))
