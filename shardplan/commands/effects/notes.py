"""Collects a command's effects, call by call."""

import re
from dataclasses import dataclass, field

from shardplan.commands.effects.files import FileUse
from shardplan.commands.effects.programs import Kind
from shardplan.commands.effects.scope import SCRATCH, Scope
from shardplan.commands.shell import Call
from shardplan.commands.shell.programs import unwrapped
from shardplan.model import Effects, FileText, Folder, RunnerCall

# A file that holds these may read the index: by its name, by a prefix of it, or from the agent's file of variables.
_MAY_READ_THE_INDEX = re.compile(r"BUILDKITE_PARALLEL_JOB|\$\{!B|BUILDKITE_ENV(_JSON)?_FILE")
_FORCE = re.compile(r"-[a-zA-Z]*f[a-zA-Z]*|--force")
_NO_FILE = re.compile(r"/dev/|-?\d*$")
_JOBS_OWN_PLACE = re.compile(r"/tmp/|/var/tmp/|~|\$\{?(HOME|TMPDIR)\b|\$\(mktemp|[^/$]")


@dataclass
class Notes:
    invocation: str  # The command's own text.
    runs_tests: bool = False
    runner_calls: list[RunnerCall] = field(default_factory=list)
    doubt: str = ""
    changes_shell: bool = False
    ends_the_job: bool = False
    sets_errexit: bool | None = None
    files: FileUse = field(default_factory=FileUse)
    sourced: list[str] = field(default_factory=list)
    prepares: set[str] = field(default_factory=set)
    reads_files: bool = False
    writes_files: bool = False
    writes_outside: bool = False
    after_its_tests: list[str] = field(default_factory=list)
    last_requests: list[str] = field(default_factory=list)  # No test follows these, so they fetch nothing for one.
    reads_index: str = ""
    unread_source: str = ""
    calls: list[tuple[str, ...]] = field(default_factory=list)
    runs_exec: bool = False
    files_read: dict[str, str] = field(default_factory=dict)

    def effects(self, ends_in: Folder | None) -> Effects:
        return Effects(
            runs_tests=self.runs_tests,
            runner_calls=tuple(self.runner_calls),
            doubt=self.doubt,
            changes_shell=self.changes_shell,
            ends_the_job=self.ends_the_job,
            sets_errexit=self.sets_errexit,
            outputs=frozenset(self.files.outputs),
            inputs=frozenset(self.files.inputs),
            sourced=tuple(self.sourced),
            unread_source=self.unread_source,
            ends_in=ends_in,
            prepares=frozenset(self.prepares),
            reads_files=self.reads_files,
            writes_files=self.writes_files,
            writes_outside=self.writes_outside,
            after_its_tests=(*self.after_its_tests, *self.last_requests),
            reads_index=self.reads_index,
            calls=tuple(self.calls),
            runs_exec=self.runs_exec,
            files_read=tuple(map(FileText._make, self.files_read.items())),
        )

    def saw_file(self, name: object, text: str) -> None:
        self.files_read[str(name)] = text
        if not self.reads_index and _MAY_READ_THE_INDEX.search(text):
            self.reads_index = str(name)

    def cannot_see(self, why: str, call: Call | None = None) -> None:
        self.doubt = self.doubt or why
        if call and self.runs_tests:
            self.after_its_tests.append(" ".join(call.words))

    def add(self, kind: Kind, call: Call, scope: Scope) -> None:
        self._note_files(kind, unwrapped(call.words), scope)
        if kind == "test":
            self.runs_tests = True
            self.last_requests.clear()
            return
        if self.runs_tests and kind == "writes" and unwrapped(call.words)[0] in ("curl", "wget"):
            self.last_requests.append(" ".join(call.words))
        if kind == "shell state" and scope.is_step_shell and not call.in_subshell:
            self.changes_shell = True
        if kind in ("reads", "copies"):
            self.note_a_read()
        if kind in ("local", "writes", "copies"):
            self._prepares(" ".join(call.words), scope)
        if kind in ("writes", "copies"):
            self.writes_files = True
            self._look_at_destination(call.words[-1], call, scope)

    def note_a_read(self) -> None:
        self.reads_files = True

    def _note_files(self, kind: Kind, words: tuple[str, ...], scope: Scope) -> None:
        arguments = words[1:]
        if kind == "test":
            self.files.run_tests(arguments, scope)
        elif kind == "reads":
            self.files.read_all(arguments, scope)
        elif kind == "copies":
            self.files.read_all(arguments[:-1], scope)
        elif words[:1] == ("rm",) and not any(map(_FORCE.fullmatch, arguments)):
            for word in arguments:
                self.files.read(word, scope)
        if kind in ("writes", "copies") and arguments:
            self.files.write(arguments[-1], scope, after_a_test=self.runs_tests, appends=True)

    def add_test_output(self, target: str, scope: Scope, *, appends: bool) -> None:
        if not _NO_FILE.match(target):
            self.files.write(target, scope, after_a_test=True, appends=appends)

    def add_output(self, target: str, call: Call, scope: Scope, *, appends: bool) -> None:
        """Notes a file that a redirection or `tee` writes."""
        if _NO_FILE.match(target):
            return
        self.files.write(target, scope, after_a_test=self.runs_tests, appends=appends)
        self._look_at_destination(target, call, scope)
        if appends and scope.expand(target).startswith("$") and not _JOBS_OWN_PLACE.match(scope.expand(target)):
            # Every shard would add the same record, and other jobs may read it.
            self.cannot_see(f"appends to {target}, which may be a record outside the job")
        self.writes_files = True
        self._prepares(f"{self.invocation} > {target}", scope)

    def _prepares(self, what: str, scope: Scope) -> None:
        if scope.expand(what.rpartition(" ")[2]).startswith(SCRATCH):
            return
        # In a script that branches, the same line may run for one command and not for another.
        self.prepares.add(f"{what}, in {self.invocation}" if scope.branches else what)

    def _look_at_destination(self, word: str, call: Call, scope: Scope) -> None:
        if scope.locate(word) is None and not _JOBS_OWN_PLACE.match(scope.expand(word)):
            self.writes_outside = True
            if self.runs_tests:
                self.after_its_tests.append(" ".join(call.words))
