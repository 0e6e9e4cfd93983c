"""Finds what a container plugin runs: the docker and docker-compose plugins' `command`, or a Kubernetes container's.

docs/internals/generated-steps.md says how each plugin puts its options together.
"""

import json
import re
import shlex
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardplan.commands import is_container, short_name
from shardplan.model import Obstacle, Plugin
from shardplan.pipeline.reading.commands import Unreadable
from shardplan.pipeline.reading.fields import has_commands, mapping
from shardplan.yamltree import Node

# A plain list of words is given this shell when it is sharded. The shell's `$0` marks it, so that it can be undone.
WRAPPING_SHELL = ("/bin/sh", "-e", "-c")
WRAPPED_MARK = "shardplan"

_STARTS_A_SHELL = re.compile(r"((\S*/)?env )?(\S*/)?(ba|da|a)?sh( -[a-z]*o \w+| --?[a-z]+)* -[a-z]*c( -[a-z]+)*")
_ERREXIT = re.compile(r" -[a-z]*e|errexit")
_PLAIN_WORDS = re.compile(r"[\w ./:=@%+,-]+")
_FILLED_IN_BY_THE_UPLOAD = re.compile(r"(?<![$\\])(\$\$)*\$[{A-Za-z]")
_DEFAULT_CONTAINER = "container-0"


class Item(NamedTuple):
    """One item of a container's `command` or `args`."""

    key: str
    node: Node


@dataclass(frozen=True)
class ContainerCommand:
    """With neither `script` nor `words`, each item of its `command` is a line of shell."""

    holder: Node  # The mapping that has `command`.
    script: Item | None = None  # What it gives to `sh -c`.
    words: tuple[str, ...] = ()  # A program and its arguments, which no shell reads.
    is_wrapped: bool = False  # The script was a list of words before it was sharded.


@dataclass(frozen=True)
class Container:
    line: int
    command: ContainerCommand | None = None  # With none, it runs the step's commands, or else the image's default.
    stops_at_failure: bool = True
    no_guards: str = ""  # Why guards cannot be written for it, and what to change.


class _WrittenPlugin(NamedTuple):
    name: str
    options: Node


def has_container(step: Node) -> bool:
    return bool(_container_plugins(step))


def read_container(step: Node) -> Container | None:
    """Raises Unreadable."""
    containers = []
    for plugin in _container_plugins(step):
        if plugin.name == "kubernetes":
            containers += _pod_containers(plugin.options)
        else:
            containers.append(_docker_container(plugin, has_commands(step)))
    if len(containers) > 1 and any(container.command for container in containers):
        why = "it runs several containers, with commands of their own; give the tests a step of their own"
        raise Unreadable(Obstacle(containers[1].line, why))
    unfit = [container for container in containers if container.no_guards or not container.stops_at_failure]
    return next(iter(unfit or containers), None)


def docker_plugins(step: Node) -> list[tuple[Plugin, Node]]:
    """Each plugin that runs the step's commands in a container, with where its options are written."""
    plugins = [(Plugin(name, mapping(options.data())), options) for name, options in _written_plugins(step)]
    return [(plugin, options) for plugin, options in plugins if is_container(plugin)]


def _container_plugins(step: Node) -> list[_WrittenPlugin]:
    found = []
    for name, options in _written_plugins(step):
        plugin = Plugin(name, dict.fromkeys(options.merged()))
        if is_container(plugin) or short_name(plugin) == "kubernetes":
            found.append(_WrittenPlugin(short_name(plugin), options))
    return found


def _written_plugins(step: Node) -> list[_WrittenPlugin]:
    written = step.merged().get("plugins")
    if written is None:
        return []
    found: list[_WrittenPlugin] = []
    for item in written.real.items or [written]:
        found += map(_WrittenPlugin._make, item.merged().items())
    return found


def _docker_container(plugin: _WrittenPlugin, step_has_commands: bool) -> Container:
    """The container runs its entrypoint, then `shell`, and then the step's commands or the plugin's `command`."""
    options = plugin.options.merged()
    entrypoint = options["entrypoint"].real.text.split() if "entrypoint" in options else []
    before = [*entrypoint, *(item.node.real.text for item in _items(plugin.options, "shell", may_be_off=True))]
    items = _items(plugin.options, "command")
    if not items:
        if step_has_commands:
            return _running_the_steps_commands(plugin, before)
        return Container(plugin.options.line)
    line = options["command"].line
    if step_has_commands:
        raise Unreadable(Obstacle(line, f"both it and its {plugin.name} plugin have a `command`; keep one"))

    container = _running_a_list(plugin.options, before, items)
    assert container.command
    if not container.command.words:
        return container
    as_a_script = _as_a_script(container.command.words)
    if before:
        why = f'`{" ".join(before)}` would be given the guards. Set `entrypoint: ""`, no `shell`, and {as_a_script}'
        return replace(container, no_guards=why)
    if len(items) == 1 and "entrypoint" not in options:
        # An entrypoint such as `bash -c` would start our `/bin/sh` with no script, and the job would pass.
        why = f'the image\'s entrypoint may take its one word as a script. Set `entrypoint: ""`, or {as_a_script}'
        return replace(container, no_guards=why)
    return container


def _running_the_steps_commands(plugin: _WrittenPlugin, before: list[str]) -> Container:
    options = plugin.options.merged()
    line = plugin.options.line
    turns_the_shell_off = "shell" in options or (plugin.name == "docker" and "entrypoint" in options)
    if not _items(plugin.options, "shell", may_be_off=True) and not turns_the_shell_off:
        before = [*before, *WRAPPING_SHELL]
    shell = _shell_at_the_end(before)
    if shell is None:
        why = f"the {plugin.name} plugin gives its commands to no POSIX shell; set `shell: {_listed(WRAPPING_SHELL)}`"
        return Container(line, no_guards=why)
    return Container(line, stops_at_failure=bool(_ERREXIT.search(shell)))


def _pod_containers(options: Node) -> list[Container]:
    """One for each container that the agent runs a command in. A patch's other containers are sidecars."""
    by_name = {}
    for at, container in enumerate(_containers_in(options, "podSpec")):
        by_name[_name_of(container) or f"container-{at}"] = container
    holders = {name: container for name, container in by_name.items() if _items(container, "command")}
    names = list(by_name) or [_DEFAULT_CONTAINER]
    for patch in _containers_in(options, "podSpecPatch"):
        if _name_of(patch) in names and (_items(patch, "command") or _items(patch, "args")):
            holders[_name_of(patch)] = patch

    interposer = ""
    if parameters := options.merged().get("commandParams"):
        interposer = parameters.merged()["interposer"].real.text if "interposer" in parameters.merged() else ""
    found = []
    for name in names:
        if name in holders:
            found.append(_pod_container(holders[name], interposer))
        else:
            found.append(Container(options.line))
    return found


def _pod_container(holder: Node, interposer: str) -> Container:
    command = _items(holder, "command")
    arguments = _items(holder, "args")
    if not command:
        raise Unreadable(Obstacle(holder.line, "its container has `args` and no `command`"))
    line = holder.merged()["command"].line
    texts = [item.node.real.text for item in command]
    if interposer == "vector":
        return _running_a_list(holder, [], command + arguments)
    if interposer != "legacy":
        # `[sh, -c]` runs only where the controller's default is `vector`, and its script is the same either way.
        as_a_list = _running_a_list(holder, [], command + arguments)
        if as_a_list.command and as_a_list.command.script:
            return as_a_list
        if not arguments:
            return Container(line, ContainerCommand(holder))
        if len(command) == 1 and _PLAIN_WORDS.fullmatch(texts[0]):
            return _running_a_list(holder, texts[0].split(), arguments)
    why = "its container's `command` and `args` are joined as text; write them as whole lines of `command`"
    if interposer == "legacy":
        why += ", with `interposer: buildkite`"
    raise Unreadable(Obstacle(line, why))


def _running_a_list(holder: Node, before: list[str], items: list[Item]) -> Container:
    """A container that runs the words `before`, followed by these items."""
    line = items[0].node.line
    words = [*before, *(item.node.real.text for item in items)]
    is_wrapped = len(items) > 1 and words[-1] == WRAPPED_MARK and tuple(words[:-2]) == WRAPPING_SHELL
    after_the_shell = 2 if is_wrapped else 1
    if shell := _shell_at_the_end(words[:-after_the_shell]):
        command = ContainerCommand(holder, script=items[-after_the_shell], is_wrapped=is_wrapped)
        return Container(line, command, stops_at_failure=bool(_ERREXIT.search(shell)))
    container = Container(line, ContainerCommand(holder, words=tuple(words)))
    if any(not word or _FILLED_IN_BY_THE_UPLOAD.search(word) for word in words):
        why = f"a word of its `command` is empty or filled in at upload, so it cannot be quoted; {_as_a_script(())}"
        return replace(container, no_guards=why)
    return container


def _shell_at_the_end(words: list[str]) -> str | None:
    """The call of a shell that these words end in, if it waits for its script."""
    for start in range(len(words)):
        call = " ".join(words[start:])
        if _STARTS_A_SHELL.fullmatch(call):
            return call
    return None


def _items(holder: Node, key: str, *, may_be_off: bool = False) -> list[Item]:
    written = holder.merged().get(key)
    if written is None or written.data() is None or (may_be_off and written.real.kind == "scalar"):
        return []
    if written.real.kind != "list" or any(item.real.kind != "scalar" for item in written.real.items):
        raise Unreadable(Obstacle(written.line, f"its container's `{key}` is not a list of texts"))
    return [Item(key, item) for item in written.real.items]


def _containers_in(options: Node, key: str) -> list[Node]:
    pod = options.merged().get(key)
    listed = pod.merged().get("containers") if pod else None
    return listed.real.items if listed else []


def _name_of(container: Node) -> str:
    name = container.merged().get("name")
    return name.real.text if name else ""


def _as_a_script(words: tuple[str, ...]) -> str:
    return f"write `command: {_listed((*WRAPPING_SHELL, shlex.join(words) or '...'))}`"


def _listed(words: tuple[str, ...]) -> str:
    return json.dumps(words, ensure_ascii=False)
