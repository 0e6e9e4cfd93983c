"""Works out what a command does, by following it into the functions, scripts and task files that it runs.

Nothing is run or imported. Whatever cannot be read, or is not known, is a doubt: a name is never evidence.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from posixpath import basename, dirname
from typing import NamedTuple

from shardplan.commands import shell
from shardplan.commands.branches import skipped_spans
from shardplan.commands.make import make_tasks
from shardplan.commands.notes import Notes, code_of
from shardplan.commands.programs import RUNNERS, kind_of, kind_of_python
from shardplan.commands.scope import UNKNOWN, CannotSee, Function, Scope
from shardplan.commands.selection import calls_in
from shardplan.commands.shell import Call
from shardplan.commands.tasks import PACKAGE_MANAGERS, nox_tasks, npm_tasks, scripts_run_by_installing, tox_tasks
from shardplan.commands.texts import line_like, read_script
from shardplan.commands.wrappers import container_call, is_launcher, past_options, unwrapped, wrapper_words
from shardplan.model import Conventions, Effects, Folder, UnknownCall

_MAX_DEPTH = 12  # Scripts within scripts.
_MAX_CALLS = 20_000  # In all that one command runs.

_TASK_READERS = {
    "make": make_tasks,
    "gmake": make_tasks,
    "tox": tox_tasks,
    "nox": nox_tasks,
    **dict.fromkeys(PACKAGE_MANAGERS, npm_tasks),
}
_INTERPRETERS = ("bash", "sh", "dash", "zsh", "python")
_SHELL_OPTIONS_WITH_A_VALUE = {"-o", "-eo", "-euo", "-exo", "-euxo", "-O"}
# Checked-in wrappers that stand for the tool itself.
_TOOL_WRAPPERS = {"gradlew": "gradle", "mvnw": "mvn"}
_INSTALLED_PROGRAMS_FOLDER = re.compile(r"(.*/)?\.?s?bin")

_BRANCHES = re.compile(r"\b(if|case|while|until)\b|\|\||\$.*&&|\] *&&|\bfor\b[^;\n]*\$")
# These choose nothing: they ignore a failure, or end the script with it.
_HANDLES_A_FAILURE = re.compile(r"\|\|\s*(true|:|exit [1-9]\d*)(?=\s*($|[;\n)]))")
_LEAVES_WITHOUT_FAILING = re.compile(r"\b(exit|return)\b(?! +[1-9])|\bexec +[^\d<>]")
_STARTS_WITH_A_CONDITION = re.compile(r"\s*(if|case|test|\[\[?)\s")
_LOOP_VARIABLE = re.compile(r"\bfor\s+(\w+)\s")
_EXIT_WITH_THE_LAST_STATUS = re.compile(r"(\|\|\s*)?\b(?:exit|return)\s*(?=$|[;&|})\n])")

_CALLS_EXEC = re.compile(r"\bshardplan exec\b")  # Perhaps behind a wrapper, such as `docker run IMAGE`.
_ONE_VARIABLE = re.compile(r"\$+\{?\w+\}?")
_NAMES_A_RUNNER = re.compile(r"(?m)^[^#]*\b(pytest|unittest|torchrun)\b(?![-_])")
_NAMED_LIKE_SET_UP = re.compile(
    r"(install|setup|prepare|download|fetch|bootstrap|build|generate|start|launch|seed|migrate|publish|upload|deploy)"
    r"([-_.]|$)"
)
# These print the shell code that sets their own variables up.
_PRINTS_ITS_OWN_SET_UP = re.compile(
    r"\$+\((conda shell\.|micromamba shell hook|(py|rb|nod)env init|ssh-agent)[^;&|]*\)"
)


def effects_of(text: str, scope: Scope, conventions: Conventions) -> Effects:
    """Leaves the scope as the command leaves the step's shell. Raises ShellSyntaxError if it is not whole shell."""
    functions_before = dict(scope.functions)
    walk = _Walk(text, conventions)
    walk.text(text, scope, _Origin(""))
    if scope.functions != functions_before:
        # A trap calls a function as it is defined by then.
        for call in scope.traps:
            walk.trap(call, scope)
    scope.rewritten |= walk.notes.written
    return walk.notes.finished()


def effects_of_hook(path: Path) -> Effects:
    """The agent sources a hook."""
    walk = _Walk(str(path), Conventions())
    call = Call((), (path.as_posix(),))
    with suppress(CannotSee):  # Then the hook itself is the source that could not be read.
        walk.script(call.words, call, Scope(Folder()), language="sourced")
    return walk.notes.finished()


class _Origin(NamedTuple):
    """The file whose whole text is being read."""

    file: str  # Empty for the command itself.
    skipped: Sequence[range] = ()  # The offsets that never run.


class _Walk:
    """In its methods, `words` start at the real program, and `call` is the whole call as it is written."""

    def __init__(self, text: str, conventions: Conventions, *, is_a_trap: bool = False) -> None:
        self.notes = Notes(text, is_a_trap=is_a_trap)
        self.effects = self.notes.effects
        self.conventions = conventions
        self.depth = 0
        self.calls_left = _MAX_CALLS
        self.exits_with_0 = False
        self.current = Call((), ())  # Code with no file of its own is taken to stand where this call does.

    def text(self, text: str, scope: Scope, origin: _Origin | None = None) -> None:
        spans = shell.statements(text) if "\n" in text else [(0, len(text))]
        caller = self.current

        def placed(call: Call, statement_start: int) -> Call:
            if origin is None:
                return replace(call, file=caller.file, line=caller.line, is_reached=caller.is_reached)
            offset = statement_start + call.start
            is_reached = caller.is_reached and not any(offset in span for span in origin.skipped)
            return replace(call, file=origin.file, line=1 + text.count("\n", 0, offset), is_reached=is_reached)

        outer = scope.branches
        may_be_skipped = outer
        for start, end in spans:
            statement = text[start:end]
            # The command's own branches are the same each time that its text is, unless they are a function's.
            if scope.script or "()" in statement or "function" in statement:
                is_conditional = bool(_BRANCHES.search(_HANDLES_A_FAILURE.sub("", statement)))
                scope.branches = may_be_skipped or is_conditional
                if is_conditional and _LEAVES_WITHOUT_FAILING.search(statement):
                    may_be_skipped = True
            self.current = placed(Call((), ()), start)
            self._statement(statement, [placed(call, start) for call in shell.calls(statement)], scope)
        scope.branches = outer
        self.current = caller

    def _nested(self, text: str, scope: Scope, origin: _Origin | None = None) -> None:
        """Reads code that another call starts. A fault in it is a doubt, since the command itself is whole shell."""
        if self.depth >= _MAX_DEPTH:
            self.notes.add_doubt(f"runs scripts nested deeper than {_MAX_DEPTH} levels")
            return
        self.depth += 1
        try:
            self.text(text, scope, origin)
        except shell.ShellSyntaxError as error:
            if scope.is_step_shell:
                self.notes.add_unread_source(str(scope.script))
            self.notes.add_doubt(f"runs {scope.script or 'shell code'}, which could not be read: {error}")
        self.depth -= 1

    def _aside(self, code: str, scope: Scope, *, is_a_trap: bool = False) -> "_Walk":
        """Reads code that is judged apart from the command's own effects."""
        aside = _Walk(code, self.conventions, is_a_trap=is_a_trap)
        aside.depth = self.depth
        aside.calls_left = self.calls_left
        aside.current = self.current
        aside._nested(code, replace(scope.subshell(), early_exits=[]))
        self.calls_left = aside.calls_left
        return aside

    def _statement(self, statement: str, calls: Sequence[Call], scope: Scope) -> None:
        scope.variables.update(dict.fromkeys(_LOOP_VARIABLE.findall(statement), UNKNOWN))
        self._substitutions(statement, scope)
        before = scope.folder
        self._calls(calls, scope)
        if scope.folder != before and _STARTS_WITH_A_CONDITION.match(statement):
            scope.other_folder = before

    def _substitutions(self, text: str, scope: Scope) -> None:
        if "(" in text or "`" in text:
            outer = self.current
            for inner in shell.substitutions(text, interpolated=scope.interpolated):
                self.current = replace(outer, line=outer.line + text.count("\n", 0, max(text.find(inner), 0)))
                self._nested(inner, scope.subshell())
            self.current = outer

    def _calls(self, calls: Sequence[Call], scope: Scope) -> None:
        """Calls that follow one another in `( )` are read in one subshell."""
        subshell = None
        outer = self.current
        for call in calls:
            self.calls_left -= 1
            if self.calls_left < 0:
                self.notes.add_doubt(f"runs more than {_MAX_CALLS:,} calls")
                return
            if call.function:
                self._define(call, scope)
                continue
            subshell = (subshell or scope.subshell()) if call.in_subshell else None
            self.current = call
            try:
                self._call(call, subshell or scope)
            except CannotSee as doubt:
                self.notes.add_unknown_call(str(doubt), call, subshell or scope)
            self.current = outer

    def _define(self, call: Call, scope: Scope) -> None:
        """A function's body counts where the function is called."""
        name = call.function
        known = scope.functions.get(name, Function())
        body = (*known.calls, replace(call, function=""))
        scope.functions[name] = Function(body, known.branches or scope.branches)
        if scope.is_step_shell:
            self.effects.changes_shell = True
            if kind_of(name, ()) and name != "deactivate":
                self.notes.add_doubt(f"defines a function in place of `{name}`")

    def _call(self, call: Call, scope: Scope) -> None:
        filled_in = list(call.assignments)
        for word in call.words:
            filled_in += scope.expand(word).split() if _ONE_VARIABLE.fullmatch(word) else [word]
        self.effects.calls.append(tuple(filled_in))

        tests_before = len(self.effects.runner_calls)
        if call.words:
            self._program(_program_words(call.words, scope), call, scope)
        else:
            for assignment in call.assignments:
                scope.assign(assignment)
                if assignment.partition("=")[0] not in scope.local_names:
                    self.notes.add_call("shell state", call, scope)

        is_a_test = len(self.effects.runner_calls) > tests_before
        for operator, target, _ in call.redirections:
            if operator.lstrip("0123456789") == "<":
                self.notes.add_input(target, scope)
                self.effects.reads_files |= not is_a_test
            elif ">" in operator:
                self.notes.add_output(target, call, scope, is_a_test=is_a_test, appends=">>" in operator)

    def _program(self, words: tuple[str, ...], call: Call, scope: Scope) -> None:
        program, arguments = words[0], words[1:]
        name = basename(program)
        if program in scope.functions:
            self._function(program, _with_words(call, arguments), scope)
        elif passed_on := scope.passed_on(program):
            self.notes.add_doubt(f"runs `{program}` in {call.file or 'a function'}, which could be a test or set-up")
            self._calls([replace(passed_on, is_reached=call.is_reached)], replace(scope.subshell(), caller=None))
        elif in_a_container := container_call(words):
            self._container(in_a_container, call, scope)
        elif _is_script(program, scope):
            self.script(words, call, scope)
        elif name in ("source", ".") and arguments:
            self.script(arguments, call, scope, language="sourced")
        elif name in ("eval", "exec", "trap"):
            self._builtin_that_runs_code(name, arguments, call, scope)
        elif name in _INTERPRETERS:
            self._interpreter(name, arguments, call, scope)
        elif is_launcher(words):
            self._program(_launched(arguments), call, scope)
        elif name == "find" and (executed := _executed_by_find(arguments)):
            self._program(unwrapped(executed), call, scope)
        elif name == "tee":
            for target in arguments:
                if not target.startswith("-"):
                    self.notes.add_output(target, call, scope, is_a_test=False, appends="-a" in arguments)
        else:
            self._tool(_TOOL_WRAPPERS.get(name, name), arguments, call, scope)

    def _container(self, words: tuple[str, ...], call: Call, scope: Scope) -> None:
        """The image is a doubt, whatever it is given to run."""
        where = f"runs `docker` in {scope.script}, which " if scope.script else ""
        self.notes.add_unknown_call(f"{where}could be a test or set-up", call, scope)
        self.effects.runs_exec |= bool(_CALLS_EXEC.search(" ".join(call.words)))
        # This shell fills in the variables, but for those in a script that the container's shell is given.
        given = tuple(word if " " in word else scope.with_inherited(word) for word in words)
        self._calls([_with_words(call, given)], scope.in_container(call.words[: -len(words)]))

    def _function(self, name: str, caller: Call, scope: Scope) -> None:
        function = scope.functions.pop(name)  # A function that calls itself is then a doubt.
        inner = replace(scope, in_function=True, branches=scope.branches or function.branches, caller=caller)
        for call in function.calls:
            self.current = replace(call, is_reached=call.is_reached and caller.is_reached)
            for word in (*call.assignments, *call.words):
                # A word has lost its quotes. One that no longer reads as shell was read with the definition.
                with suppress(shell.ShellSyntaxError):
                    self._substitutions(word, inner)
        body = [replace(call, is_reached=call.is_reached and caller.is_reached) for call in function.calls]
        self._calls(body, inner)
        scope.take_over_from(inner)
        scope.functions[name] = function

    def _tool(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        """For a program that is given no code: a known one, the checkout's own on the PATH, or a task runner."""
        kind = kind_of(name, arguments, reads_a_pipe=call.piped_into)
        if kind is None:
            line = " ".join((name, *arguments))
            self.effects.runs_exec |= bool(_CALLS_EXEC.search(line))
            kind = "test" if calls_in(line) else None

        if kind != "test" and (own := scope.on_the_path(name)) and _is_script(own, scope):
            self.script((own, *arguments), call, scope)
        elif kind is None:
            self._tasks(name, arguments, call, scope)
        elif scope.in_function and name in ("local", "shift", "return"):
            scope.follow(name, arguments)
        else:
            if kind == "local" and name in PACKAGE_MANAGERS:
                self._must_not_test(scripts_run_by_installing(scope), scope.process(None, scope.folder))
            self.notes.add_call(kind, call, scope)
            self._builtin(name, arguments, scope)

    def _builtin(self, name: str, arguments: tuple[str, ...], scope: Scope) -> None:
        scope.follow(name, arguments)
        self.exits_with_0 |= (name, *arguments) == ("exit", "0")
        if (name, *arguments) == ("exit", "0") and self.current.is_reached:
            scope.early_exits.append(self.current)
        if name in ("exit", "return") and scope.is_step_shell:
            self.effects.ends_the_job |= _may_be_a_success(arguments, self.notes.text)
        if name == "set" and scope.is_step_shell:
            for word, following in pairwise((*arguments, "")):
                if re.fullmatch(r"[-+][a-zA-Z]+", word) and ("e" in word or following == "errexit"):
                    self.effects.sets_errexit = word.startswith("-")

    def _tasks(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        if name not in _TASK_READERS:
            where = f"runs `{name}` in {scope.script}, which " if scope.script else ""
            raise CannotSee(f"{where}could be a test or set-up")
        own_scope = scope.for_call(call)
        tasks = _TASK_READERS[name](arguments, own_scope)
        if tasks is None:
            self.notes.add_call("test", call, scope)  # It is the tool's own way to test.
            return

        self.notes.add_file(tasks.file, tasks.text)
        inner = own_scope.process(tasks.file, tasks.folder)
        self._must_not_test(tasks.on_reading, inner)
        for file in tasks.looks_for:
            self.notes.add_input(file, inner)
        inner.branches |= tasks.branches
        inner.fixed = {}  # A task file has its own ways to set a variable.
        own_text = read_script(tasks.file) or ""  # Without the files that it includes.
        for command in tasks.commands:
            line = tasks.lines.get(command) or line_like(command, own_text)
            self.current = replace(call, file=str(tasks.file), line=line)
            self._nested(command, inner.copy())

    def _must_not_test(self, commands: Sequence[str], scope: Scope) -> None:
        """For what a tool runs by itself, which is set-up unless it is seen to run tests."""
        for command in commands:
            if tests := self._aside(command, scope).effects.runner_calls:
                raise CannotSee(f"also runs `{' '.join(tests[0].words)}`, unasked")

    def _builtin_that_runs_code(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        self.notes.add_call("shell state", call, scope)
        code = " ".join(arguments)
        if name == "exec" and arguments:
            if scope.is_step_shell:
                self.notes.add_doubt("takes the place of the step's shell")
            self._program(_program_words(arguments, scope), call, scope)
        elif name == "eval" and not _PRINTS_ITS_OWN_SET_UP.fullmatch(code):
            if "$" in code or "`" in code:
                self.notes.add_unread_source(f"the text of `eval {code}`")
                raise CannotSee("evaluates text that is known only when it runs")
            self._nested(code, scope)
        elif name == "trap" and len(arguments) > 1 and arguments[0] not in ("", "-"):
            scope.traps += (replace(call, words=(name, *arguments)),)
            self.trap(scope.traps[-1], scope)

    def trap(self, call: Call, scope: Scope) -> None:
        """A trap runs after the tests, so it may only tidy up."""
        action = call.words[2] if call.words[1] == "--" else call.words[1]
        at_exit = self._aside(action, scope, is_a_trap=True)
        found = at_exit.notes.finished()
        if found.doubt or found.runs_tests or found.writes_files or (found.reads_files and scope.is_step_shell):
            self.notes.add_doubt("sets a trap that does more than tidy up")
            later = [*found.after_its_tests, *(test.code for test in found.reached_runner_calls)]
            if found.doubt and not found.unknown_calls and call.is_reached:
                later.append(code_of(call))  # Its code could not be read.
            written = " ".join(call.words)
            self.effects.after_its_tests += [code._replace(trap=written) for code in later]
            for code, purpose in found.unknown_calls:
                self.effects.unknown_calls.append(UnknownCall(code._replace(trap=written), purpose))
        elif at_exit.exits_with_0 and scope.is_step_shell:
            self.notes.add_doubt("sets a trap that can end a failed job with status 0")

    def _interpreter(self, name: str, arguments: tuple[str, ...], call: Call, scope: Scope) -> None:
        if arguments in (("--version",), ("-V",)):
            return
        code = _code_after_c(arguments)
        if code is None:
            script = past_options(arguments, _SHELL_OPTIONS_WITH_A_VALUE)
            if script and arguments[0] != "-":
                self.script(script, call, scope, language="python" if name == "python" else "shell")
                return
            code = next((body for _, _, body in call.redirections if body is not None), None)

        if code is None:
            raise CannotSee(f"gives `{name}` code that is known only when it runs")
        if name == "python":
            self._python(code, "Python code", call, scope)
        else:
            self._nested(code, replace(scope.subshell(), functions={}))

    def _python(self, code: str, name: str, call: Call, scope: Scope) -> None:
        kind = kind_of_python(code, scope)
        if kind is None:
            raise CannotSee(f"runs {name}, which could be a test or set-up")
        self.notes.add_call(kind, call, scope)

    def script(self, words: tuple[str, ...], call: Call, scope: Scope, *, language: str = "") -> None:
        """`language` is "shell", "python" or "sourced", unless the script's first line is to say."""
        word, arguments = words[0], words[1:]
        path = scope.locate(word)
        text = read_script(path)
        if path and text is not None:
            self.notes.add_file(path, text)

        is_django_test = basename(word) == "manage.py" and arguments[:1] == ("test",)
        if language == "sourced":
            self.notes.add_call("shell state", call, scope)
            if _is_activation_script(word, path):
                return
        elif self._is_a_test_by_convention(path) or is_django_test:
            self.notes.add_call("test", call, scope)
            return
        if path and any(fnmatchcase(path.as_posix(), glob) for glob in self.conventions.setup_scripts):
            if text and _NAMES_A_RUNNER.search(re.sub(r".* install .*", "", text)):
                raise CannotSee(f"runs {path}, which is named like set-up but may run tests")
            self.notes.add_call("local", call, scope)
            return

        if path is None or text is None:
            if language == "sourced":
                self.notes.add_unread_source(word)
            raise CannotSee(f"runs {word}, which is not a script in the checkout")
        if path.as_posix() in scope.rewritten:
            raise CannotSee(f"runs {path}, which an earlier command writes")
        if any(option.startswith(("-C", "--chdir", "--directory")) for option in wrapper_words(call.words)):
            raise CannotSee(f"runs {word} from a folder that was not followed")
        if scope.may_name_another_file(word):
            raise CannotSee(f"runs {word} after a conditional `cd`, so it could be either of two scripts")

        if language == "sourced":
            self._source(path, text, scope)
        else:
            self.notes.add_inputs(arguments, scope)
            self._execute(path, text, language or _language_of(text), arguments, call, scope)

    def _is_a_test_by_convention(self, path: Path | None) -> bool:
        """A dialect may have settled that the scripts in some folders are tests."""
        if path is None or _NAMED_LIKE_SET_UP.match(path.name):
            return False
        return any(folder in self.conventions.test_folders for folder in path.parent.parts)

    def _source(self, path: Path, text: str, scope: Scope) -> None:
        if scope.is_step_shell:
            self.effects.sourced.append(text)
        inner = replace(scope, script=path, interpolated=False)
        self._nested(text, inner, _Origin(str(path)))
        scope.take_over_from(inner)

    def _execute(
        self, path: Path, text: str, language: str, arguments: tuple[str, ...], call: Call, scope: Scope
    ) -> None:
        if language == "python":
            self._python(text, str(path), call, replace(scope, script=path))
        elif language == "shell":
            inner = scope.for_call(call).process(path, scope.folder)
            skipped = []
            if {"xargs", "find"}.isdisjoint(call.words):  # These add arguments of their own.
                inner.caller = _with_words(call, arguments)
                with suppress(shell.ShellSyntaxError):
                    skipped = skipped_spans(text, arguments, inner.fixed)
            self._nested(text, inner, _Origin(str(path), skipped))
        else:
            raise CannotSee(f"runs {path}, which is neither shell nor Python")


def _with_words(call: Call, words: tuple[str, ...]) -> Call:
    """Some of its words, as a call at the same place."""
    return replace(call, assignments=(), words=words, redirections=())


def _program_words(words: tuple[str, ...], scope: Scope) -> tuple[str, ...]:
    """The words from the real program on, with a variable in the program's place filled in where it is known."""
    words = unwrapped(words)
    if "$" in words[0]:
        expanded = scope.expand(words[0])
        if "$" in expanded and words[1:2] == ("-m",):
            expanded = "python"
        program = expanded.split() or [words[0]]
        words = unwrapped((*program, *words[1:]))
    while words[0] in ("command", "builtin") and len(words) > 1:
        if words[1] in ("-v", "-V"):
            return ("which",)
        words = unwrapped(words[1:])
    return words


def _is_script(program: str, scope: Scope) -> bool:
    """Whether it is a file to read, and not an installed program that is named by its path."""
    if "/" not in program:
        return program.endswith((".sh", ".py"))
    name = basename(program)
    if name in _TOOL_WRAPPERS:
        return False
    if not _INSTALLED_PROGRAMS_FOLDER.fullmatch(dirname(program)):
        return True
    if name in RUNNERS or name in ("pip", "pip3", "tox", "nox", "coverage", "rails"):
        return False
    # `bin/test` is the project's own script, while `/usr/bin/test` is not.
    return scope.locate(program) is not None


def _is_activation_script(word: str, path: Path | None) -> bool:
    """Whether it is the script that Python writes into a virtual environment."""
    if not word.endswith("/bin/activate"):
        return False
    return path is None or not path.exists() or (path.parent.parent / "pyvenv.cfg").exists()


def _language_of(script: str) -> str:
    """By its first line. A file with no `#!` is run by the shell."""
    first_line = script.partition("\n")[0]
    if not first_line.startswith("#!") or re.search(r"\b(ba|da|z)?sh\b", first_line):
        return "shell"
    return "python" if "python" in first_line else "other"


def _code_after_c(arguments: tuple[str, ...]) -> str | None:
    """What an interpreter is given with `-c`. After the name of a script, that option is the script's."""
    for at, word in enumerate(arguments[:-1]):
        if re.fullmatch(r"-[a-z]*c", word):
            return arguments[at + 1]
        if not word.startswith("-") and arguments[at - 1] not in _SHELL_OPTIONS_WITH_A_VALUE:
            break
    return None


def _launched(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """The program that a launcher such as torchrun starts. Its own options, and their values, come first."""
    for at, word in enumerate(arguments):
        if word.endswith(".py") and not word.startswith("-"):
            return ("python", *arguments[at:])
        if basename(word) in RUNNERS or word.endswith(".sh"):
            return arguments[at:]
    raise CannotSee("launches a program that could be a test or set-up")


def _executed_by_find(arguments: tuple[str, ...]) -> tuple[str, ...]:
    places = [at for at, word in enumerate(arguments) if word in ("-exec", "-execdir", "-ok", "-okdir")]
    if len(places) > 1:
        raise CannotSee("has `find` run several programs")
    return arguments[places[0] + 1 :] if places else ()


def _may_be_a_success(status: tuple[str, ...], text: str) -> bool:
    """After `||`, an exit passes a failure on, unless it says 0 or takes the status of some other call."""
    if not status:
        return not all(_EXIT_WITH_THE_LAST_STATUS.findall(text) or [""])
    if status[0].isdecimal():
        return status == ("0",)
    return "||" not in text
