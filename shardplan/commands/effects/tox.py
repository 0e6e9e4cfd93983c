"""Reads the commands of tox's environments, from tox.ini or setup.cfg."""

import configparser
import re
import shlex
from pathlib import Path

from shardplan.commands.effects.scope import Scope, read_script
from shardplan.commands.effects.tasks import CannotSee, Tasks

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_FACTOR_CONDITION = re.compile(r"([\w!{},.-]+):\s+(.*)")
_POSITIONAL_ARGUMENTS = re.compile(r"\{posargs(?:[:]([^{}]*))?\}|\[\]")
_SUBSTITUTIONS = {"{envpython}": "python", "{env_python}": "python", "{toxinidir}": ".", "{tox_root}": "."}
_MOST_ENVIRONMENTS = 1000


def tox_tasks(arguments: tuple[str, ...], scope: Scope) -> Tasks:
    own, positional = _split_at_dashes(tuple(map(scope.expand, arguments)))
    if any(word in ("-c", "--conf", "-m", "-f", "-x", "--override", "exec") for word in own):
        raise CannotSee("chooses tox's environments or commands in a way that was not followed")
    path, text = _configuration(scope)
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(text)
    except configparser.Error as error:
        raise CannotSee(f"runs tox, and {path} could not be read") from error

    where = scope.subshell()
    commands = []
    for name in _environments(own, config, scope.environment.get("TOXENV", "")):
        for key in ("commands_pre", "commands", "commands_post"):
            commands += _command_lines(_setting(config, name, key), name, positional)
        if folder := _setting(config, name, "changedir") or _setting(config, name, "change_dir"):
            where = scope.subshell()
            where.enter(_substituted(folder, ()))
    if not where.folder:
        raise CannotSee("runs tox in a folder that is not in the checkout")
    return Tasks(path, text, where.folder, list(dict.fromkeys(commands)))


def _split_at_dashes(words: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if "--" not in words:
        return words, ()
    at = words.index("--")
    return words[:at], words[at + 1 :]


def _configuration(scope: Scope) -> tuple[Path, str]:
    for name in ("tox.ini", "setup.cfg"):
        path = scope.locate(name)
        text = read_script(path)
        if path and text and "[testenv" in text:
            return path, text
    raise CannotSee("runs tox, and neither tox.ini nor setup.cfg here has its environments")


def _environments(arguments: tuple[str, ...], config: configparser.ConfigParser, toxenv: str) -> list[str]:
    named = []
    for before, word in zip(("", *arguments), arguments, strict=False):
        if before == "-e":
            named.append(word)
        elif word.startswith("-e"):
            named.append(word.removeprefix("-e"))
    listed = ",".join(named) or toxenv
    if "$" in listed or "ALL" in listed:
        raise CannotSee("names tox's environments through a variable, or as ALL")
    if not listed:
        for section in ("tox", "tox:tox"):
            listed += config.get(section, "envlist", fallback="") + config.get(section, "env_list", fallback="")
    return _names_in(listed) or ["py"]


def _names_in(listed: str) -> list[str]:
    """`py{39,310}-a, lint` as its three names."""
    pending = re.findall(r"(?:\{[^{}]*\}|[^\s,{}])+", listed)
    names: list[str] = []
    while pending and len(names) < _MOST_ENVIRONMENTS:
        name = pending.pop(0)
        if found := _ALTERNATIVES.search(name):
            pending[:0] = [name[: found.start()] + word.strip() + name[found.end() :] for word in found[1].split(",")]
        else:
            names.append(name)
    return names


def _setting(config: configparser.ConfigParser, environment: str, key: str) -> str:
    for section in config.sections():
        is_own = section.startswith("testenv:") and environment in _names_in(section.removeprefix("testenv:"))
        if is_own and config.has_option(section, key):
            return config.get(section, key)
    return config.get("testenv", key, fallback="")


def _command_lines(text: str, environment: str, positional: tuple[str, ...]) -> list[str]:
    lines = []
    for line in text.replace("\\\n", " ").split("\n"):
        if conditional := _FACTOR_CONDITION.fullmatch(line):
            line = conditional[2] if _holds(conditional[1], environment) else ""
        if line.strip():
            lines.append(_substituted(line.lstrip("-! "), positional))
    return lines


def _holds(condition: str, environment: str) -> bool:
    factors = environment.split("-")
    for alternative in _names_in(condition):
        if all((factor.lstrip("!") in factors) != factor.startswith("!") for factor in alternative.split("-")):
            return True
    return False


def _substituted(line: str, positional: tuple[str, ...]) -> str:
    line = _POSITIONAL_ARGUMENTS.sub(lambda found: shlex.join(positional) or found[1] or "", line)
    for name, value in _SUBSTITUTIONS.items():
        line = line.replace(name, value)
    return _ALTERNATIVES.sub("${unknown}", line)
