"""Reads the scripts of a package.json."""

import fnmatch
import json
import shlex

from shardplan.commands import shell
from shardplan.commands.effects.scope import Scope, read_script
from shardplan.commands.effects.tasks import CannotSee, Tasks

PACKAGE_MANAGERS = ("npm", "yarn", "pnpm")
_RUN_BY_INSTALLING = ("preinstall", "install", "postinstall", "prepare")
_CHANGES_THE_PACKAGE = ("--prefix", "--cwd", "--dir", "-C", "-w", "--workspace", "--filter", "-r")


def npm_tasks(arguments: tuple[str, ...], scope: Scope) -> Tasks | None:
    """None for the manager's own `test` verb where there is nothing more to see in it."""
    words = [word for word in arguments if not word.startswith("-") and word not in ("run", "run-script")]
    name = words[0] if words else ""
    path = scope.locate("package.json")
    text = read_script(path)
    is_elsewhere = any(word.startswith(_CHANGES_THE_PACKAGE) for word in arguments)
    scripts = {} if text is None or is_elsewhere else _scripts_in(text)
    if name in scripts and "--" in arguments:
        scripts[name] += " " + shlex.join(arguments[arguments.index("--") + 1 :])
    commands = [scripts[stage + name] for stage in ("pre", "", "post") if stage + name in scripts]
    if name == "test" and len(commands) <= 1 and all(_is_one_foreign_program(text, scripts) for text in commands):
        return None
    if name not in scripts or not path or text is None or not scope.folder:
        raise CannotSee(f"runs the script {shlex.quote(name)}, which no package.json here has")
    return Tasks(path, text, scope.folder, commands)


def scripts_run_by_installing(scope: Scope) -> list[str]:
    scripts = _scripts_in(read_script(scope.locate("package.json")) or "")
    return [scripts[name] for name in _RUN_BY_INSTALLING if name in scripts]


def _scripts_in(text: str) -> dict[str, str]:
    try:
        return {name: str(script) for name, script in json.loads(text)["scripts"].items()}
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
