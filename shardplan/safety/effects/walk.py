"""Follows a command into all that it runs."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import basename

from shardplan import runners, shell
from shardplan.model.effects import Conventions, Effects, RunnerCall
from shardplan.model.folder import Folder
from shardplan.safety.effects import invocations, programs
from shardplan.safety.effects.notes import Notes
from shardplan.safety.effects.python_code import kind_of_python
from shardplan.safety.effects.scope import Scope, read_script
from shardplan.safety.effects.tasks import CannotSee, Tasks
from shardplan.shell import Call
from shardplan.shell.programs import unwrapped

MAX_DEPTH = 12  # Scripts within scripts.
MAX_CALLS = 20_000  # In all that one command runs.

_BRANCHES = re.compile(r"\b(if|case|while)\b|\|\||\] *&&")
_NAMED_LIKE_SET_UP = re.compile(
    r"(install|setup|prepare|download|fetch|bootstrap|build|generate|start|launch|seed|migrate|publish|upload|deploy)"
    r"([-_.]|$)"
)
# These print the shell code that sets their own variables up.
_PRINTS_ITS_OWN_SET_UP = re.compile(
    r"\$+\((conda shell\.|micromamba shell hook|(py|rb|nod)env init|ssh-agent)[^;&|]*\)"
)


def effects_of(text: str, folder: Folder, conventions: Conventions, env: Mapping[str, str]) -> Effects:
    """The effects of one of a step's commands. Raises ShellSyntaxError if its own text is not whole shell."""
    walk = _Walk(Notes(text), conventions)
    scope = Scope(folder, dict(env))
    walk.text(text, scope)
    return walk.notes.effects(scope.folder)


def effects_of_hook(path: Path) -> Effects:
    walk = _Walk(Notes(str(path)), Conventions())
    walk.script(path.as_posix(), Call((), (path.as_posix(),), False, False), Scope(Folder()), sourced=True)
    return walk.notes.effects(None)


class _Walk:
    def __init__(self, notes: Notes, conventions: Conventions) -> None:
        self.notes = notes
        self.conventions = conventions
        self._depth = 0
        self._calls_left = MAX_CALLS

    def text(self, text: str, scope: Scope) -> None:
        statements = [text]
        if "\n" in text:
            statements = [text[start:end] for start, end in shell.statements(text)]
        for statement in statements:
            if "(" in statement or "`" in statement:
                for inner in shell.substitutions(statement, interpolated=scope.interpolated):
                    self._nested(inner, scope.subshell())
            self._calls(shell.calls(statement), scope)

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

    def _calls(self, calls: list[Call], scope: Scope) -> None:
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

    def _define(self, call: Call, scope: Scope) -> None:
        """A function's body counts where the function is called."""
        scope.functions[call.function] = [*scope.functions.get(call.function, []), replace(call, function="")]
        if scope.is_step_shell:
            self.notes.changes_shell = True
            if programs.kind_of(call.function, (), reads_a_pipe=False) and call.function != "deactivate":
                self.notes.cannot_see(f"defines a function in place of `{call.function}`")

    def _call(self, call: Call, scope: Scope) -> None:
        tests_before = len(self.notes.runner_calls)
        if call.words:
            self._program(invocations.program_words(call.words, scope), call, scope)
        else:
            for assignment in call.assignments:
                scope.assign(assignment)
            self.notes.add("shell state" if call.assignments else "harmless", call, scope)
        if len(self.notes.runner_calls) == tests_before:
            self._redirections(call, scope)

    def _redirections(self, call: Call, scope: Scope) -> None:
        for operator, target, _ in call.redirections:
            if operator.lstrip("0123456789") == "<":
                self.notes.add("reads", call, scope)
            elif ">" in operator and not self._takes_a_tests_output(call):
                self.notes.add_output(target, call, scope, appends=">>" in operator)

    def _takes_a_tests_output(self, call: Call) -> bool:
        return self.notes.runs_tests and call.piped_into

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
        elif name in programs.LAUNCHERS or (name, *arguments[:1]) == ("accelerate", "launch"):
            self._program(invocations.launched(arguments), call, scope)
        elif name == "find" and (executed := invocations.executed_by_find(arguments)):
            self._program(unwrapped(executed), call, scope)
        elif name == "tee":
            self._tee(arguments, call, scope)
        else:
            self._tool(programs.TOOL_WRAPPERS.get(name, name), arguments, call, scope)

    def _tool(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        kind = programs.kind_of(name, arguments, reads_a_pipe=call.piped_into)
        if kind is None and runners.calls_in(" ".join((name, *arguments))):
            kind = "test"
        if kind is None:
            if tasks := invocations.tasks_of(name, arguments, scope):
                self._tasks(tasks, scope)
                return
            kind = "test"
        self._add(kind, call, scope)
        if kind == "shell state":
            invocations.follow_shell_state(name, arguments, scope)
        elif name in ("exit", "return") and scope.is_step_shell:
            # After `||`, an exit passes a failure on, unless it says 0.
            self.notes.ends_the_job |= arguments == ("0",) or "||" not in self.notes.invocation

    def _add(self, kind: programs.Kind, call: Call, scope: Scope) -> None:
        self.notes.add(kind, call, scope)
        if kind == "test":
            self.notes.runner_calls.append(RunnerCall(call.words, scope.folder, is_direct=scope.script is None))

    def _function(self, name: str, scope: Scope) -> None:
        body = scope.functions.pop(name)  # A function that calls itself is then a doubt.
        self._calls(body, scope)
        scope.functions[name] = body

    def _tee(self, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        if self._takes_a_tests_output(call):
            return
        for target in arguments:
            if not target.startswith("-"):
                self.notes.add_output(target, call, scope, appends="-a" in arguments)

    def _tasks(self, tasks: Tasks, scope: Scope) -> None:
        self.notes.saw_file(tasks.file, tasks.text)
        for command in tasks.commands:
            self._nested(command, scope.process(tasks.file, tasks.folder))

    def _builtin_that_runs_code(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        self.notes.add("shell state", call, scope)
        code = " ".join(arguments)
        if name == "exec" and arguments:
            if scope.is_step_shell:
                self.notes.cannot_see("takes the place of the step's shell")
            self._program(invocations.program_words(arguments, scope), call, scope)
        elif name == "eval" and not _PRINTS_ITS_OWN_SET_UP.fullmatch(code):
            if "$" in code or "`" in code:
                raise CannotSee("evaluates text that is known only when it runs")
            self._nested(code, scope)
        elif name == "trap" and len(arguments) > 1 and arguments[0] not in ("", "-"):
            self._trap(arguments[0], call, scope)

    def _trap(self, code: str, call: Call, scope: Scope) -> None:
        """A trap runs after the tests, so it may only tidy up."""
        at_exit = _Walk(Notes(code), self.conventions)
        at_exit._depth = self._depth
        at_exit._nested(code, scope.subshell())
        found = at_exit.notes
        if found.doubt or found.runs_tests or found.writes_files or (found.reads_files and scope.is_step_shell):
            self.notes.cannot_see("sets a trap that does more than tidy up")
            self.notes.after_its_tests.append(" ".join(call.words))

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
        kind = kind_of_python(code)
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
        elif sourced:
            self._sourced(path, text, scope)
        else:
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
        inner = replace(scope, script=path, interpolated=False, branches=bool(_BRANCHES.search(text)))
        self._nested(text, inner)
        scope.folder = inner.folder

    def _executed(self, path: Path, text: str, language: str, call: Call, scope: Scope) -> None:
        if language == "python":
            self._python(text, str(path), call, replace(scope, script=path))
        elif language == "shell":
            self._nested(text, replace(scope.process(path, scope.folder), branches=bool(_BRANCHES.search(text))))
        else:
            raise CannotSee(f"runs {path}, which is neither shell nor Python")
