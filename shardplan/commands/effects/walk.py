"""Follows a command into all that it runs."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from posixpath import basename

from shardplan.commands import runners, shell
from shardplan.commands.effects import branches, invocations, npm, programs
from shardplan.commands.effects.notes import Notes
from shardplan.commands.effects.python_code import kind_of_python
from shardplan.commands.effects.scope import UNKNOWN, Function, Scope, read_script
from shardplan.commands.effects.tasks import CannotSee, Tasks
from shardplan.commands.runners.launchers import is_launcher
from shardplan.commands.shell import Call
from shardplan.commands.shell.programs import unwrapped
from shardplan.model import Conventions, RunnerCall

MAX_DEPTH = 12  # Scripts within scripts.
MAX_CALLS = 20_000  # In all that one command runs.

_CALLS_EXEC = re.compile(r"\bshardplan exec\b")  # Perhaps behind a wrapper, such as `docker run IMAGE`.
_ONE_VARIABLE = re.compile(r"\$+\{?\w+\}?")
_LOOP_VARIABLE = re.compile(r"\bfor\s+(\w+)\s")
_EXIT_WITH_THE_LAST_STATUS = re.compile(r"(\|\|\s*)?\b(?:exit|return)\s*(?=$|[;&|})\n])")
_NAMED_LIKE_SET_UP = re.compile(
    r"(install|setup|prepare|download|fetch|bootstrap|build|generate|start|launch|seed|migrate|publish|upload|deploy)"
    r"([-_.]|$)"
)
# These print the shell code that sets their own variables up.
_PRINTS_ITS_OWN_SET_UP = re.compile(
    r"\$+\((conda shell\.|micromamba shell hook|(py|rb|nod)env init|ssh-agent)[^;&|]*\)"
)


class Walk:
    def __init__(self, notes: Notes, conventions: Conventions) -> None:
        self.notes = notes
        self.conventions = conventions
        self._depth = 0
        self._exits_with_0 = False
        self._calls_left = MAX_CALLS

    def text(self, text: str, scope: Scope) -> None:
        statements = [text]
        if "\n" in text:
            statements = [text[start:end] for start, end in shell.statements(text)]
        outer = scope.branches
        may_be_skipped = outer
        for statement in statements:
            # The command's own branches are the same each time that its text is, unless they are a function's.
            if scope.script or "()" in statement or "function" in statement:
                scope.branches = may_be_skipped or branches.is_conditional(statement)
                may_be_skipped = may_be_skipped or branches.may_skip_the_rest(statement)
            self._statement(statement, scope)
        scope.branches = outer

    def _statement(self, statement: str, scope: Scope) -> None:
        scope.variables.update(dict.fromkeys(_LOOP_VARIABLE.findall(statement), UNKNOWN))
        self._substitutions(statement, scope)
        before = scope.folder
        self._calls(shell.calls(statement), scope)
        if scope.folder != before and branches.starts_with_a_condition(statement):
            scope.other_folder = before

    def _substitutions(self, text: str, scope: Scope) -> None:
        if "(" in text or "`" in text:
            for inner in shell.substitutions(text, interpolated=scope.interpolated):
                self._nested(inner, scope.subshell())

    def _must_not_test(self, commands: Sequence[str], scope: Scope) -> None:
        """For what a tool runs by itself, which is set-up unless it is seen to run tests."""
        aside = Walk(Notes(""), self.conventions)
        aside._depth = self._depth
        aside._calls_left = self._calls_left
        for command in commands:
            aside._nested(command, scope.subshell())
        self._calls_left = aside._calls_left
        if aside.notes.runs_tests:
            raise CannotSee(f"also runs `{' '.join(aside.notes.runner_calls[0].words)}`, unasked")

    def _nested(self, text: str, scope: Scope) -> None:
        if self._depth >= MAX_DEPTH:
            self.notes.cannot_see(f"runs scripts nested deeper than {MAX_DEPTH} levels")
            return
        self._depth += 1
        try:
            self.text(text, scope)
        except shell.ShellSyntaxError as error:
            if scope.is_step_shell:
                self.notes.unread_source = self.notes.unread_source or str(scope.script)
            self.notes.cannot_see(f"runs {scope.script or 'shell code'}, which could not be read: {error}")
        self._depth -= 1

    def _calls(self, calls: Sequence[Call], scope: Scope) -> None:
        subshell = None
        for call in calls:
            self._calls_left -= 1
            if self._calls_left < 0:
                self.notes.cannot_see(f"runs more than {MAX_CALLS:,} calls")
                return
            if call.function:
                self._define(call, scope)
                continue
            subshell = (subshell or scope.subshell()) if call.in_subshell else None
            try:
                self._call(call, subshell or scope)
            except CannotSee as doubt:
                self.notes.cannot_see(str(doubt), call)
                self.notes.files.read_all(call.words[1:], subshell or scope)

    def _define(self, call: Call, scope: Scope) -> None:
        """A function's body counts where the function is called."""
        known = scope.functions.get(call.function, Function())
        calls = (*known.calls, replace(call, function=""))
        scope.functions[call.function] = Function(calls, known.branches or scope.branches)
        if scope.is_step_shell:
            self.notes.changes_shell = True
            if programs.kind_of(call.function, (), reads_a_pipe=False) and call.function != "deactivate":
                self.notes.cannot_see(f"defines a function in place of `{call.function}`")

    def _call(self, call: Call, scope: Scope) -> None:
        filled_in = [scope.expand(word).split() if _ONE_VARIABLE.fullmatch(word) else [word] for word in call.words]
        self.notes.calls.append((*call.assignments, *chain.from_iterable(filled_in)))
        tests_before = len(self.notes.runner_calls)
        if call.words:
            self._program(invocations.program_words(call.words, scope), call, scope)
        else:
            for assignment in call.assignments:
                scope.assign(assignment)
            names = {assignment.partition("=")[0] for assignment in call.assignments}
            self.notes.add("shell state" if names - scope.local_names else "harmless", call, scope)
        self._redirections(call, scope, is_a_test=len(self.notes.runner_calls) > tests_before)

    def _redirections(self, call: Call, scope: Scope, *, is_a_test: bool) -> None:
        for operator, target, _ in call.redirections:
            if operator.lstrip("0123456789") == "<":
                self.notes.files.read(target, scope)
                if not is_a_test:
                    self.notes.note_a_read()
            elif ">" in operator:
                self._output(target, call, scope, is_a_test=is_a_test, appends=">>" in operator)

    def _output(self, target: str, call: Call, scope: Scope, *, is_a_test: bool, appends: bool) -> None:
        if is_a_test or (self.notes.runs_tests and call.piped_into):
            self.notes.add_test_output(target, scope, appends=appends)
        else:
            self.notes.add_output(target, call, scope, appends=appends)

    def _program(self, words: tuple[str, ...], call: Call, scope: Scope) -> None:
        program, arguments = words[0], words[1:]
        name = basename(program)
        if program in scope.functions:
            self._function(program, scope)
        elif invocations.is_script(program, scope):
            self.script(program, call, scope, arguments=arguments)
        elif name in ("source", ".") and arguments:
            self.script(arguments[0], call, scope, sourced=True)
        elif name in ("eval", "exec", "trap"):
            self._builtin_that_runs_code(name, arguments, call, scope)
        elif name in programs.SHELLS or name == "python":
            self._interpreter(name, arguments, call, scope)
        elif is_launcher(words):
            self._program(invocations.launched(arguments), call, scope)
        elif name == "find" and (executed := invocations.executed_by_find(arguments)):
            self._program(unwrapped(executed), call, scope)
        elif name == "tee":
            self._tee(arguments, call, scope)
        else:
            self._tool(programs.TOOL_WRAPPERS.get(name, name), arguments, call, scope)

    def _tool(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        kind = programs.kind_of(name, arguments, reads_a_pipe=call.piped_into)
        if kind is None and _CALLS_EXEC.search(" ".join((name, *arguments))):
            self.notes.runs_exec = True
        if kind is None and runners.calls_in(" ".join((name, *arguments))):
            kind = "test"
        if kind != "test" and (own := scope.on_the_path(name)) and invocations.is_script(own, scope):
            self.script(own, call, scope, arguments=arguments)
            return
        if kind is None:
            own_scope = invocations.with_own_variables(call, scope)
            if tasks := invocations.tasks_of(name, arguments, own_scope):
                self._tasks(tasks, own_scope)
                return
            kind = "test"
        if kind == "local" and name in npm.PACKAGE_MANAGERS:
            self._must_not_test(npm.scripts_run_by_installing(scope), scope.process(None, scope.folder))
        if scope.in_function and name in ("local", "shift", "return"):
            invocations.follow_shell_state(name, arguments, scope)
            return
        self._add(kind, call, scope)
        if kind == "shell state":
            invocations.follow_shell_state(name, arguments, scope)
        if name == "set" and scope.is_step_shell and (errexit := invocations.errexit_set_by(arguments)) is not None:
            self.notes.sets_errexit = errexit
        elif name in ("exit", "return") and scope.is_step_shell:
            self.notes.ends_the_job |= self._may_be_a_success(arguments)
        self._exits_with_0 |= (name, *arguments) == ("exit", "0")

    def _may_be_a_success(self, status: tuple[str, ...]) -> bool:
        """After `||`, an exit passes a failure on, unless it says 0 or takes the status of some other call."""
        text = self.notes.invocation
        if not status:
            return not all(_EXIT_WITH_THE_LAST_STATUS.findall(text) or [""])
        if status[0].isdecimal():
            return status == ("0",)
        return "||" not in text

    def _add(self, kind: programs.Kind, call: Call, scope: Scope) -> None:
        self.notes.add(kind, call, scope)
        if kind == "test":
            is_direct = scope.script is None and not scope.in_function
            self.notes.runner_calls.append(RunnerCall(call.words, scope.folder, is_direct))

    def _function(self, name: str, scope: Scope) -> None:
        function = scope.functions.pop(name)  # A function that calls itself is then a doubt.
        inner = replace(scope, in_function=True, branches=scope.branches or function.branches)
        for call in function.calls:
            for word in (*call.assignments, *call.words):
                # A word has lost its quotes. One that no longer reads as shell was read with the definition.
                with suppress(shell.ShellSyntaxError):
                    self._substitutions(word, inner)
        self._calls(function.calls, inner)
        scope.take_over_from(inner)
        scope.functions[name] = function

    def _tee(self, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        for target in arguments:
            if not target.startswith("-"):
                self._output(target, call, scope, is_a_test=False, appends="-a" in arguments)

    def _tasks(self, tasks: Tasks, scope: Scope) -> None:
        self.notes.saw_file(tasks.file, tasks.text)
        self._must_not_test(tasks.on_reading, scope.process(tasks.file, tasks.folder))
        for name in tasks.looks_for:
            self.notes.files.read(name, scope.process(tasks.file, tasks.folder))
        for command in tasks.commands:
            inner = scope.process(tasks.file, tasks.folder)
            inner.branches |= tasks.branches
            self._nested(command, inner)

    def _builtin_that_runs_code(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        self.notes.add("shell state", call, scope)
        code = " ".join(arguments)
        if name == "exec" and arguments:
            if scope.is_step_shell:
                self.notes.cannot_see("takes the place of the step's shell")
            self._program(invocations.program_words(arguments, scope), call, scope)
        elif name == "eval" and not _PRINTS_ITS_OWN_SET_UP.fullmatch(code):
            if "$" in code or "`" in code:
                self.notes.unread_source = self.notes.unread_source or f"the text of `eval {code}`"
                raise CannotSee("evaluates text that is known only when it runs")
            self._nested(code, scope)
        elif name == "trap" and len(arguments) > 1 and arguments[0] not in ("", "-"):
            scope.traps += (replace(call, words=(name, *arguments)),)
            self.trap(scope.traps[-1], scope)

    def trap(self, call: Call, scope: Scope) -> None:
        """A trap runs after the tests, so it may only tidy up."""
        code = call.words[2] if call.words[1] == "--" else call.words[1]
        at_exit = Walk(Notes(code), self.conventions)
        at_exit._depth = self._depth
        at_exit._nested(code, scope.subshell())
        found = at_exit.notes
        if found.doubt or found.runs_tests or found.writes_files or (found.reads_files and scope.is_step_shell):
            self.notes.cannot_see("sets a trap that does more than tidy up")
            self.notes.after_its_tests.append(" ".join(call.words))
        elif at_exit._exits_with_0 and scope.is_step_shell:
            self.notes.cannot_see("sets a trap that can end a failed job with status 0")

    def _interpreter(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        given = invocations.given_to_interpreter(arguments, call)
        if arguments in (("--version",), ("-V",)):
            return
        if given.script:
            language = "python" if name == "python" else "shell"
            self.script(given.script, call, scope, arguments=given.arguments, language=language)
        elif given.code is None:
            raise CannotSee(f"gives `{name}` code that is known only when it runs")
        elif name == "python":
            self._python(given.code, "Python code", call, scope)
        else:
            self._nested(given.code, replace(scope.subshell(), functions={}))

    def _python(self, code: str, name: str, call: Call, scope: Scope) -> None:
        kind = kind_of_python(code, scope)
        if kind is None:
            raise CannotSee(f"runs {name}, which could be a test or set-up")
        self._add(kind, call, scope)

    def script(
        self,
        word: str,
        call: Call,
        scope: Scope,
        *,
        arguments: tuple[str, ...] = (),
        language: str = "",
        sourced: bool = False,
    ) -> None:
        path = scope.locate(word)
        text = read_script(path)
        if sourced:
            self.notes.add("shell state", call, scope)
        if text is not None:
            self.notes.saw_file(path, text)
        if sourced and invocations.is_activation_script(word, path):
            return
        if not sourced and (self._is_a_test_by_convention(path) or invocations.is_django_test(word, arguments)):
            self._add("test", call, scope)
        elif path and any(fnmatchcase(path.as_posix(), glob) for glob in self.conventions.setup_scripts):
            self._set_up_by_convention(path, text, call, scope)
        elif path is None or text is None:
            if sourced:
                self.notes.unread_source = self.notes.unread_source or word
            raise CannotSee(f"runs {word}, which is not a script in the checkout")
        elif path.as_posix() in scope.rewritten:
            raise CannotSee(f"runs {path}, which an earlier command writes")
        elif invocations.starts_in_another_folder(call):
            raise CannotSee(f"runs {word} from a folder that was not followed")
        elif scope.may_name_another_file(word):
            raise CannotSee(f"runs {word} after a conditional `cd`, so it could be either of two scripts")
        elif sourced:
            self._sourced(path, text, scope)
        else:
            self.notes.files.read_all(arguments, scope)
            self._executed(path, text, language or invocations.language_of(text), call, scope)

    def _is_a_test_by_convention(self, path: Path | None) -> bool:
        if path is None or _NAMED_LIKE_SET_UP.match(path.name):
            return False
        return any(folder in self.conventions.test_folders for folder in path.parent.parts)

    def _set_up_by_convention(self, path: Path, text: str | None, call: Call, scope: Scope) -> None:
        if text and re.search(r"(?m)^[^#]*\b(pytest|unittest|torchrun)\b(?![-_])", re.sub(r".* install .*", "", text)):
            raise CannotSee(f"runs {path}, which is named like set-up but may run tests")
        self.notes.add("local", call, scope)

    def _sourced(self, path: Path, text: str, scope: Scope) -> None:
        if scope.is_step_shell:
            self.notes.sourced.append(text)
        inner = replace(scope, script=path, interpolated=False)
        self._nested(text, inner)
        scope.take_over_from(inner)

    def _executed(self, path: Path, text: str, language: str, call: Call, scope: Scope) -> None:
        if language == "python":
            self._python(text, str(path), call, replace(scope, script=path))
        elif language == "shell":
            self._nested(text, invocations.with_own_variables(call, scope).process(path, scope.folder))
        else:
            raise CannotSee(f"runs {path}, which is neither shell nor Python")
