"""Whether a test command can run on several shards, each with a part of its tests."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from os.path import relpath
from posixpath import basename
from shlex import join

from shardplan.commands import runners, shell
from shardplan.commands.runners import checkout
from shardplan.commands.runners.launchers import launches_in
from shardplan.commands.runners.pytest import ANY_PYTEST
from shardplan.commands.safety.advice import EVERY_SHARD, add_to_settings
from shardplan.config import matches
from shardplan.model import Command, Effects, Folder, Obstacle, RunnerCall, Step, TestCall, ids

_STARTS_A_CONTAINER = re.compile(r"(\S*/)?docker(-compose)? (.* )?run ")


def is_plain_enough_to_cut(text: str, effects: Effects) -> bool:
    """Whether it is one call of a runner that the runtime splits, with nothing round it that must run only once."""
    if len(effects.runner_calls) != 1 or not effects.runner_calls[0].is_direct:
        return False
    if effects.doubt or effects.changes_shell or effects.after_its_tests:
        return False
    calls = runners.calls_in(text)
    return len(calls) == 1 and calls[0].can_be_cut and not shell.ends_in_background(text)


def selections_inside(text: str, effects: Effects, folder: Folder) -> tuple[TestCall, ...]:
    """What the sessions within a command select, with paths as seen from the command's own folder."""
    found = []
    for call in effects.runner_calls:
        for selection in _selections_of(call):
            found.append(_seen_from(folder, selection, call))
    # A container may see the files at other paths, so its call counts only if the checkout has what it names.
    found += [call for call in _pytest_in_containers(text) if checkout.is_visible(folder, call)]
    return tuple(found) or (ANY_PYTEST,)


def has_pytest_inside(command: Command) -> bool:
    if any(_selections_of(call) for call in command.effects.runner_calls):
        return True
    texts = [command.text, *(file.text for file in command.effects.files_read)]
    return any(map(_pytest_in_containers, texts))


def _selections_of(call: RunnerCall) -> tuple[TestCall, ...]:
    """A variable before `-m`, as in `$PYTHON -m pytest`, stands for a Python."""
    words = call.words[1:] if call.words[0] == "exec" else call.words
    if "$" in words[0] and words[1:2] == ("-m",):
        words = ("python", *words[1:])
    return runners.calls_in(join(words))


def _pytest_in_containers(text: str) -> list[TestCall]:
    """The calls of pytest that `docker run` or `docker compose run` is given, as words or as a shell's script."""
    if "docker" not in text:
        return []
    try:
        calls = [call.words for call in shell.calls(text) if _STARTS_A_CONTAINER.match(" ".join(call.words))]
    except shell.ShellSyntaxError:
        return []
    found: list[TestCall] = []
    for words in calls:
        for at, word in enumerate(words[1:], start=1):
            is_a_script = re.fullmatch(r"-[a-z]*c", words[at - 1])
            if basename(word) in ("pytest", "py.test") or is_a_script:
                found += runners.calls_in(word if is_a_script else join(words[at:]))
                break
    return found


def inside_obstacles(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    """All of a cut command but its pytest sessions runs on each of its shards."""
    for command in cut:
        if command.changes_shell:
            # A trap or an `exec` there would take the place of the check that some session was split.
            why = "runs in the step's own shell, where it cannot be watched; start it as a script, with `bash`"
            yield Obstacle(command.line, f"`{command.text}` {why}")
        for call in command.effects.runner_calls:
            if not _selections_of(call):
                why = f"also runs `{' '.join(call.words)}`, which every shard would repeat; list that apart"
                yield Obstacle(command.line, f"`{command.text}` {why}")
        for launch in launches_in(command.effects):
            if launch.why_not_cut:
                yield Obstacle(command.line, f"`{command.text}` {launch.why_not_cut}; take it out of `inside`")
        for text in command.effects.after_its_tests:
            if not matches(text, step.settings.setup):
                why = f"runs `{text}` after its tests, which may rely on all of them. Move that to `after`"
                advice = add_to_settings(step, text, EVERY_SHARD)
                yield Obstacle(command.line, f"`{command.text}` {why}. If it does not: {advice}")


def _seen_from(folder: Folder, selection: TestCall, call: RunnerCall) -> TestCall:
    if call.folder is None or any("$" in target or "{" in target for target in selection.targets):
        return ANY_PYTEST
    if call.folder.path == folder.path or selection.by_package:
        return selection
    own_folder = call.folder

    def respelled(name: str) -> str:
        return ids.with_file(name, relpath(own_folder.locate(ids.file_of(name)), folder.path))

    targets = tuple(map(respelled, selection.targets or (".",)))
    return replace(selection, targets=targets, ignored=tuple(map(respelled, selection.ignored)))
