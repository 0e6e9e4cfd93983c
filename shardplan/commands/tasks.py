"""What tox, nox and npm would run, read from their files. make has a module of its own.

Each reader takes the call's arguments and its scope, and gives `Tasks` or raises CannotSee.
"""

import ast
import fnmatch
import json
import re
import shlex
from collections import Counter
from configparser import ConfigParser
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path

from shardplan.commands import shell
from shardplan.commands.scope import CannotSee, Scope
from shardplan.commands.texts import parse_ini, parse_python, read_script, without_braces
from shardplan.model import Folder

UNKNOWN_WORD = "${unknown}"  # What the shell reader takes for a value that the text does not show.
PACKAGE_MANAGERS = ("npm", "yarn", "pnpm")

_FACTOR_CONDITION = re.compile(r"([\w!{},.-]+):\s+(.*)")
_POSITIONAL_ARGUMENTS = re.compile(r"\{posargs(?:[:]([^{}]*))?\}|\[\]")
_SUBSTITUTIONS = {"{envpython}": "python", "{env_python}": "python", "{toxinidir}": ".", "{tox_root}": "."}
_MOST_ENVIRONMENTS = 1000

# These touch only a nox session's own virtual environment, or its log.
_SAFE_METHODS = ("install", "conda_install", "run_install", "log", "warn", "skip", "error")

_RUN_BY_INSTALLING = ("preinstall", "install", "postinstall", "prepare")
_CHANGES_THE_PACKAGE = ("--prefix", "--cwd", "--dir", "-C", "-w", "--workspace", "--filter", "-r")


@dataclass
class Tasks:
    file: Path
    text: str  # Of that file, and of those that it includes.
    folder: Folder
    commands: list[str] = field(default_factory=list)  # Each is shell, and runs in a shell of its own.
    lines: dict[str, int] = field(default_factory=dict)  # Of those commands whose line is known.
    branches: bool = False  # Only some of the commands may run.
    on_reading: list[str] = field(default_factory=list)  # Shell that runs whichever task is asked for.
    looks_for: list[str] = field(default_factory=list)  # Files whose presence spares it some of them.


def task_file(scope: Scope, *names: str, holding: str = "") -> Tasks | None:
    """The first of these files that can be read and has the text `holding`, with no commands yet."""
    for name in names:
        path = scope.locate(name)
        text = read_script(path)
        if path and scope.folder and text is not None and holding in text:
            return Tasks(path, text, scope.folder)
    return None


def tox_tasks(arguments: tuple[str, ...], scope: Scope) -> Tasks:
    own, positional = _split_at_dashes(tuple(map(scope.expand, arguments)))
    if any(word in ("-c", "--conf", "-m", "-f", "-x", "--override", "exec") for word in own):
        raise CannotSee("chooses tox's environments or commands in a way that was not followed")
    tasks = task_file(scope, "tox.ini", "setup.cfg", holding="[testenv")
    if not tasks:
        raise CannotSee("runs tox, and neither tox.ini nor setup.cfg here has its environments")
    config = parse_ini(tasks.text)
    if config is None:
        raise CannotSee(f"runs tox, and {tasks.file} could not be read")

    commands = []
    folder = scope.folder
    for name in _tox_environments(own, config, scope):
        for key in ("commands_pre", "commands", "commands_post"):
            commands += _tox_commands(_tox_setting(config, name, key), name, positional)
        if changedir := _tox_setting(config, name, "changedir") or _tox_setting(config, name, "change_dir"):
            folder = scope.folder_named(_substituted(changedir, ""))

    if not folder:
        raise CannotSee("runs tox in a folder that is not in the checkout")
    tasks.folder = folder
    tasks.commands = list(dict.fromkeys(commands))
    return tasks


def _split_at_dashes(words: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The tool's own words, and as shell those that it passes on."""
    at = words.index("--") if "--" in words else len(words)
    return words[:at], shlex.join(words[at + 1 :])


def _tox_environments(arguments: tuple[str, ...], config: ConfigParser, scope: Scope) -> list[str]:
    named = []
    for before, word in pairwise(("", *arguments)):
        if before == "-e":
            named.append(word)
        elif word.startswith("-e"):
            named.append(word.removeprefix("-e"))

    listed = ",".join(named) or scope.environment.get("TOXENV", "")
    if "$" in listed or "ALL" in listed:
        raise CannotSee("names tox's environments through a variable, or as ALL")
    if not listed:
        for section in ("tox", "tox:tox"):
            listed += config.get(section, "envlist", fallback="") + config.get(section, "env_list", fallback="")
    return _names_in(listed) or ["py"]


def _names_in(listed: str) -> list[str]:
    """`py{39,310}-a, lint` as its three names."""
    patterns = re.findall(r"(?:\{[^{}]*\}|[^\s,{}])+", listed)
    names = (name for pattern in patterns for name in without_braces(pattern))
    return [re.sub(r"[\s{}]", "", name) for name in islice(names, _MOST_ENVIRONMENTS)]


def _tox_setting(config: ConfigParser, environment: str, key: str) -> str:
    """An environment's own section outranks `[testenv]`."""
    for section in config.sections():
        is_own = section.startswith("testenv:") and environment in _names_in(section.removeprefix("testenv:"))
        if is_own and config.has_option(section, key):
            return config.get(section, key)
    return config.get("testenv", key, fallback="")


def _tox_commands(text: str, environment: str, positional: str) -> list[str]:
    lines = []
    for line in text.replace("\\\n", " ").split("\n"):
        if conditional := _FACTOR_CONDITION.fullmatch(line):
            line = conditional[2] if _holds(conditional[1], environment) else ""
        if line.strip():
            lines.append(_substituted(line.lstrip("-! "), positional))
    return lines


def _holds(condition: str, environment: str) -> bool:
    """Whether a condition such as `py39-!lint` holds for the environment."""
    factors = environment.split("-")
    for alternative in _names_in(condition):
        asked = alternative.split("-")
        if all((factor.lstrip("!") in factors) != factor.startswith("!") for factor in asked):
            return True
    return False


def _substituted(line: str, positional: str) -> str:
    line = _POSITIONAL_ARGUMENTS.sub(lambda found: positional or found[1] or "", line)
    for name, value in _SUBSTITUTIONS.items():
        line = line.replace(name, value)
    return re.sub(r"\{[^{}]*\}", UNKNOWN_WORD, line)


def nox_tasks(arguments: tuple[str, ...], scope: Scope) -> Tasks:
    tasks = task_file(scope, "noxfile.py")
    module = parse_python(tasks.text) if tasks else None
    if not tasks or not module or "-f" in arguments or "--noxfile" in arguments:
        raise CannotSee("runs nox, and its noxfile.py could not be read")
    sessions = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and (name := _session_name(node)):
            sessions[name] = node

    named = _named_sessions(tuple(map(scope.with_inherited, arguments)))
    if not named:
        decorated = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef) and node.decorator_list]
        if not sessions or len(decorated) > len(sessions):
            raise CannotSee(f"runs nox, and {tasks.file} may have sessions that it does not plainly define")
        tasks.branches = True  # Tags, keywords and the noxfile's own options choose among the sessions.
    for name in named or sessions:
        if name not in sessions:
            raise CannotSee(f"runs the nox session {shlex.quote(name)}, which {tasks.file} does not plainly define")
        _add_session(tasks, sessions[name], module)
    tasks.text = _without_sessions(
        tasks.text, module, [sessions[name] for name in sessions if named and name not in named]
    )
    return tasks


def _without_sessions(text: str, module: ast.Module, others: list[ast.FunctionDef]) -> str:
    """What only sessions that do not run say, as of PYTHONPATH, does not count."""
    rest = [node for statement in module.body if statement not in others for node in ast.walk(statement)]
    if any(isinstance(node, ast.Name) and node.id == other.name for node in rest for other in others):
        return text
    lines = text.split("\n")
    for other in reversed(others):
        del lines[other.lineno - 1 : other.end_lineno]
    return "\n".join(lines)


def _named_sessions(arguments: tuple[str, ...]) -> list[str]:
    names = []
    is_naming = False
    for word in arguments:
        if word.startswith("-"):
            is_naming = word in ("-s", "-e", "--session", "--sessions")
        elif is_naming:
            # A Python version or parameters may follow the name.
            names.append(re.sub(r"(-([\d.]+|\$\{?\w+\}?))?(\(.*)?$", "", word))
    return names


def _session_name(function: ast.FunctionDef) -> str | None:
    for decorator in function.decorator_list:
        if ast.unparse(decorator).partition("(")[0] in ("nox.session", "session"):
            for keyword in getattr(decorator, "keywords", []):
                if keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                    return str(keyword.value.value)
            return function.name
    return None


def _add_session(tasks: Tasks, function: ast.FunctionDef, module: ast.Module) -> None:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    tasks.branches |= any(isinstance(node, ast.If) for node in nodes)
    lists = _returned_lists(module) | _fixed_lists(nodes)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset)):
        name = ast.unparse(call.func)
        if name == "session.run":
            command = " ".join(_as_words(argument, lists) for argument in call.args)
        elif not name.startswith("session."):
            command = shlex.quote(f"{name}()")  # The shell reader takes it for an unknown program.
        elif name.removeprefix("session.") in _SAFE_METHODS:
            continue
        else:
            raise CannotSee(f"runs the nox session {function.name}, which calls `{name}`")
        tasks.commands.append(command)
        tasks.lines.setdefault(command, call.lineno)


def _returned_lists(module: ast.Module) -> dict[str, ast.expr]:
    """By its call, what each function that takes nothing returns, if it returns in one place."""
    found: dict[str, ast.expr] = {}
    for function in module.body:
        if isinstance(function, ast.FunctionDef):
            values = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
            if len(values) == 1 and isinstance(values[0], ast.List | ast.Tuple):
                found[f"{function.name}()"] = values[0]
    return found


def _fixed_lists(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """The values that a function makes once, and then only unpacks."""
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    uses.subtract(ast.unparse(node.value) for node in nodes if isinstance(node, ast.Starred))
    found = {}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if uses[name] == 1:
                found[name] = node.value
    return found


def _as_words(argument: ast.expr, lists: dict[str, ast.expr]) -> str:
    match argument:
        case ast.Constant(value=value):
            return shlex.quote(str(value))
        case ast.JoinedStr(values=parts):
            return "".join(_as_words(part, {}) for part in parts)
        case ast.Starred(value=value):
            return _as_words(value, lists)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return " ".join(_as_words(item, lists) for item in items)
        case ast.BinOp(left=left, op=ast.Add(), right=right) if _is_a_list(left, lists) or _is_a_list(right, lists):
            return f"{_as_words(left, lists)} {_as_words(right, lists)}"
    name = ast.unparse(argument)
    if name in lists:
        return _as_words(lists[name], {other: value for other, value in lists.items() if other != name})
    return "" if name == "session.posargs" else UNKNOWN_WORD


def _is_a_list(value: ast.expr, lists: dict[str, ast.expr]) -> bool:
    return isinstance(value, ast.List | ast.Tuple) or ast.unparse(value) in (*lists, "session.posargs")


def npm_tasks(arguments: tuple[str, ...], scope: Scope) -> Tasks | None:
    """None for the manager's own `test` verb where there is nothing more to see in it."""
    words = [word for word in arguments if not word.startswith("-") and word not in ("run", "run-script")]
    name = words[0] if words else ""
    is_elsewhere = any(word.startswith(_CHANGES_THE_PACKAGE) for word in arguments)
    tasks = None if is_elsewhere else task_file(scope, "package.json")
    scripts = _scripts_in(tasks)
    _, passed_on = _split_at_dashes(arguments)
    if name in scripts and passed_on:
        scripts[name] += f" {passed_on}"
    commands = [scripts[stage + name] for stage in ("pre", "", "post") if stage + name in scripts]

    if name == "test" and len(commands) <= 1 and all(_is_one_foreign_program(text, scripts) for text in commands):
        return None
    if not tasks or name not in scripts:
        raise CannotSee(f"runs the script {shlex.quote(name)}, which no package.json here has")
    tasks.commands = commands
    return tasks


def scripts_run_by_installing(scope: Scope) -> list[str]:
    scripts = _scripts_in(task_file(scope, "package.json"))
    return [scripts[name] for name in _RUN_BY_INSTALLING if name in scripts]


def _scripts_in(package: Tasks | None) -> dict[str, str]:
    if not package:
        return {}
    try:
        return {name: str(script) for name, script in json.loads(package.text)["scripts"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}


def _is_one_foreign_program(command: str, scripts: dict[str, str]) -> bool:
    """Whether it is one call, of something that is neither a script to read nor a task of another name."""
    try:
        calls = shell.calls(command)
    except shell.ShellSyntaxError:
        return False
    if len(calls) != 1 or not calls[0].words:
        return False
    program, *arguments = calls[0].words
    others = scripts.keys() - {"test"}
    if any(fnmatch.filter(others, word.removeprefix("npm:")) for word in arguments):
        return False
    return "/" not in program and program not in ("bash", "sh", "make", *PACKAGE_MANAGERS)
