"""Reads what the sessions of a noxfile run, without importing it."""

import ast
import re
import shlex

from shardplan.commands.effects.python_code import parse_python
from shardplan.commands.effects.scope import Scope, read_script
from shardplan.commands.effects.tasks import CannotSee, Tasks

# These touch only the session's own virtual environment, or its log.
_SAFE_METHODS = ("install", "conda_install", "run_install", "log", "warn", "skip", "error")


def nox_tasks(arguments: tuple[str, ...], scope: Scope) -> Tasks:
    path = scope.locate("noxfile.py")
    text = read_script(path)
    module = parse_python(text) if text else None
    if not (path and text and module and scope.folder) or {"-f", "--noxfile"} & set(arguments):
        raise CannotSee("runs nox, and its noxfile.py could not be read")
    sessions = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and (name := _session_name(node)):
            sessions[name] = node
    commands = []
    named = _named_sessions(arguments)
    decorated = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef) and node.decorator_list]
    if not named and (not sessions or len(decorated) > len(sessions)):
        raise CannotSee(f"runs nox, and {path} may have sessions that it does not plainly define")
    branches = not named  # Tags, keywords and the noxfile's own options choose among the sessions.
    for name in named or sessions:
        if name not in sessions:
            raise CannotSee(f"runs the nox session {shlex.quote(name)}, which {path} does not plainly define")
        commands += _commands_in(sessions[name])
        branches |= any(isinstance(node, ast.If) for node in ast.walk(sessions[name]))
    return Tasks(path, text, scope.folder, commands, branches)


def _named_sessions(arguments: tuple[str, ...]) -> list[str]:
    names = []
    is_naming = False
    for word in arguments:
        if word.startswith("-"):
            is_naming = word in ("-s", "-e", "--session", "--sessions")
        elif is_naming:
            # A Python version or parameters may follow the name.
            names.append(re.sub(r"(-[\d.]+)?(\(.*)?$", "", word))
    return names


def _session_name(function: ast.FunctionDef) -> str | None:
    for decorator in function.decorator_list:
        if ast.unparse(decorator).partition("(")[0] not in ("nox.session", "session"):
            continue
        if not isinstance(decorator, ast.Call):
            return function.name
        for keyword in decorator.keywords:
            if keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                return str(keyword.value.value)
        return function.name
    return None


def _commands_in(function: ast.FunctionDef) -> list[str]:
    calls = [node for statement in function.body for node in ast.walk(statement) if isinstance(node, ast.Call)]
    commands = []
    for call in calls:
        name = ast.unparse(call.func)
        if name == "session.run":
            commands.append(" ".join(map(_as_word, call.args)))
        elif name.removeprefix("session.") not in _SAFE_METHODS:
            raise CannotSee(f"runs the nox session {function.name}, which calls `{name}`")
    return commands


def _as_word(argument: ast.expr) -> str:
    if isinstance(argument, ast.Constant):
        return shlex.quote(str(argument.value))
    return "" if ast.unparse(argument) == "*session.posargs" else "${unknown}"
