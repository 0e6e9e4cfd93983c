"""Finds what a container plugin runs: the docker and docker-compose plugins' `command`, or a Kubernetes container's.

docs/internals/generated-steps.md says how each plugin puts its options together.
"""

import json
import re
import shlex
from dataclasses import dataclass, replace

from shardplan.model import Obstacle, Plugin, Step
from shardplan.pipeline.entries import CommandField, Unreadable, command_field, script_field
from shardplan.pipeline.fields import has_commands, is_ours, mapping, plugins_in
from shardplan.yamltree import Node

# A plain list of words is given this shell when it is sharded. The shell's `$0` marks it, so that it can be undone.
WRAPPING_SHELL = ("/bin/sh", "-e", "-c")
WRAPPED_MARK = "shardplan"

_STARTS_A_SHELL = re.compile(r"((\S*/)?env )?(\S*/)?(ba|da|a)?sh( -[a-z]*o \w+| --?[a-z]+)* -[a-z]*c( -[a-z]+)*")
_ERREXIT = re.compile(r" -[a-z]*e|errexit")
_PLAIN_WORDS = re.compile(r"[\w ./:=@%+,-]+")
_FILLED_IN_BY_THE_UPLOAD = re.compile(r"(?<![$\\])(\$\$)*\$[{A-Za-z]")
_SETS_ERREXIT = re.compile(r"set( .*)? (-[a-z]*e|-o errexit)")
_NAMED_LIKE_A_TEST_RUNNER = re.compile(r"(^|-)tests?$")
_DEFAULT_CONTAINER = "container-0"


@dataclass(frozen=True)
class Container:
    line: int
    command: CommandField | None = None  # With none, it runs the step's commands, or else the image's default.
    stops_at_failure: bool = True
    no_guards: str = ""  # Why guards cannot be written for it, and what to change.


def plugins_of(step: Node) -> list[tuple[Plugin, Node]]:
    """Each plugin that has options, with where they are written."""
    written = step.merged().get("plugins")
    if written is None:
        return []
    found = []
    for item in written.real.items or [written]:
        for name, options in item.merged().items():
            found.append((Plugin(name, mapping(options.data())), options))
    return found


def plugin_may_run_tests(step: Node) -> bool:
    written = step.merged().get("plugins")
    plugins = plugins_in(written and written.data())
    if any(map(is_ours, plugins)):
        return False
    has_a_container = any(plugin.is_container or plugin.short_name == "kubernetes" for plugin, _ in plugins_of(step))
    return has_a_container or any(_NAMED_LIKE_A_TEST_RUNNER.search(plugin.short_name) for plugin in plugins)


def read_container(step: Node) -> Container | None:
    """Raises Unreadable."""
    containers = []
    for plugin, options in plugins_of(step):
        if plugin.short_name == "kubernetes":
            containers += _pod_containers(options)
        elif plugin.is_container:
            containers.append(_docker_container(plugin.short_name, options, has_commands(step)))
    if len(containers) > 1 and any(container.command for container in containers):
        why = "it runs several containers, with commands of their own; give the tests a step of their own"
        raise Unreadable(containers[1].line, why)
    unfit = [container for container in containers if container.no_guards or not container.stops_at_failure]
    return next(iter(unfit or containers), None)


def why_unseen(step: Step, container: Container | None) -> Obstacle:
    """For a step that has no command anywhere."""
    for plugin in step.plugins:
        if _NAMED_LIKE_A_TEST_RUNNER.search(plugin.short_name):
            return Obstacle(step.line_of("plugins"), f"it has no command, and what {plugin.name} runs cannot be read")
    why = "its container has no command here, and the image's default cannot be read; give the step a `command`"
    return Obstacle(container.line if container else step.line, why)


def in_container(step: Step, container: Container) -> Step:
    """The step, with the limits that come from how its container runs the commands."""
    if container.command:
        why = "that job cannot be made from a command in a plugin's options; make it the step's own `command`"
        step = step.with_limits(no_follow_up=Obstacle(container.line, why))
    if container.no_guards:
        return step.with_limits(no_guards=Obstacle(container.line, container.no_guards))
    if container.stops_at_failure:
        return step
    for command in step.commands[:-1]:
        if _SETS_ERREXIT.match(command.text):
            break
        if command.role == "test":
            why = f"its container's shell would go on after `{command.text}` fails; give that shell `-e`"
            return replace(step, stops_at_failure=False).with_limits(no_guards=Obstacle(command.line, why))
    return step


def _docker_container(name: str, holder: Node, step_has_commands: bool) -> Container:
    """The container runs its entrypoint, then `shell`, and then the step's commands or the plugin's `command`."""
    options = holder.merged()
    entrypoint = options["entrypoint"].real.text.split() if "entrypoint" in options else []
    is_turned_off = "shell" in options and options["shell"].real.kind == "scalar"
    shell = [] if is_turned_off else _texts(_items(holder, "shell"))
    before = [*entrypoint, *shell]
    items = _items(holder, "command")
    if items and step_has_commands:
        raise Unreadable(options["command"].line, f"both it and its {name} plugin have a `command`; keep one")
    if step_has_commands:
        has_the_default_shell = "shell" not in options and not (name == "docker" and "entrypoint" in options)
        return _running_the_steps_commands(
            name, holder, [*before, *WRAPPING_SHELL] if has_the_default_shell else before
        )
    if not items:
        return Container(holder.line)

    container = _running_a_list(holder, before, items)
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


def _running_the_steps_commands(name: str, holder: Node, before: list[str]) -> Container:
    if shell := _shell_at_the_end(before):
        return Container(holder.line, stops_at_failure=bool(_ERREXIT.search(shell)))
    why = f"the {name} plugin gives its commands to no POSIX shell; set `shell: {_listed(WRAPPING_SHELL)}`"
    return Container(holder.line, no_guards=why)


def _pod_containers(options: Node) -> list[Container]:
    """One for each container that the agent runs a command in. A patch's other containers are sidecars."""
    by_name = {}
    for at, container in enumerate(_containers_in(options, "podSpec")):
        by_name[_text_at(container, "name") or f"container-{at}"] = container
    holders = {name: container for name, container in by_name.items() if _items(container, "command")}
    names = list(by_name) or [_DEFAULT_CONTAINER]
    for patch in _containers_in(options, "podSpecPatch"):
        if _text_at(patch, "name") in names and (_items(patch, "command") or _items(patch, "args")):
            holders[_text_at(patch, "name")] = patch

    interposer = _text_at(options.merged().get("commandParams"), "interposer")
    return [_pod_container(holders[name], interposer) if name in holders else Container(options.line) for name in names]


def _pod_container(holder: Node, interposer: str) -> Container:
    command = _items(holder, "command")
    arguments = _items(holder, "args")
    if not command:
        raise Unreadable(holder.line, "its container has `args` and no `command`")
    line = holder.merged()["command"].line
    why = "its container's `command` and `args` are joined as text; write them as whole lines of `command`"
    if interposer == "legacy":
        raise Unreadable(line, f"{why}, with `interposer: buildkite`")
    as_a_list = _running_a_list(holder, [], command + arguments)
    # `[sh, -c]` runs only where the controller's default is `vector`, and its script is the same either way.
    if interposer == "vector" or (as_a_list.command and as_a_list.command.script):
        return as_a_list
    if not arguments:
        return Container(line, replace(command_field(holder), is_in_a_plugin=True))
    if len(command) == 1 and _PLAIN_WORDS.fullmatch(command[0].real.text):
        return _running_a_list(holder, command[0].real.text.split(), arguments)
    raise Unreadable(line, why)


def _running_a_list(holder: Node, before: list[str], items: list[Node]) -> Container:
    """A container that runs the words `before`, followed by these items."""
    line = items[0].line
    words = [*before, *_texts(items)]
    is_wrapped = len(items) > 1 and words[-1] == WRAPPED_MARK and tuple(words[:-2]) == WRAPPING_SHELL
    script_at = -2 if is_wrapped else -1
    if shell := _shell_at_the_end(words[:script_at]):
        key = "command" if items[script_at] in _items(holder, "command") else "args"
        script = replace(script_field(holder, key, items[script_at]), is_in_a_plugin=True, is_wrapped=is_wrapped)
        return Container(line, script, stops_at_failure=bool(_ERREXIT.search(shell)))
    container = Container(line, CommandField(holder, "command", is_in_a_plugin=True, words=tuple(words)))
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


def _items(holder: Node, key: str) -> list[Node]:
    written = holder.merged().get(key)
    if written is None or written.data() is None:
        return []
    if written.real.kind != "list" or any(item.real.kind != "scalar" for item in written.real.items):
        raise Unreadable(written.line, f"its container's `{key}` is not a list of texts")
    return written.real.items


def _texts(items: list[Node]) -> list[str]:
    return [item.real.text for item in items]


def _containers_in(options: Node, key: str) -> list[Node]:
    pod = options.merged().get(key)
    listed = pod.merged().get("containers") if pod else None
    return listed.real.items if listed else []


def _text_at(holder: Node | None, key: str) -> str:
    value = holder and holder.merged().get(key)
    return value.real.text if value else ""


def _as_a_script(words: tuple[str, ...]) -> str:
    return f"write `command: {_listed((*WRAPPING_SHELL, shlex.join(words) or '...'))}`"


def _listed(words: tuple[str, ...]) -> str:
    return json.dumps(words, ensure_ascii=False)
