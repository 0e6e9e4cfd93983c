"""Edits a command that stands in a container plugin's options."""

import shlex

from shardplan.pipeline.reading.containers import WRAPPED_MARK, WRAPPING_SHELL, ContainerCommand
from shardplan.pipeline.writing.editor import Editor
from shardplan.pipeline.yamltext.dump import dump_flow
from shardplan.pipeline.yamltext.splice import with_changes


def wrap_in_a_shell(editor: Editor, command: ContainerCommand, script: str) -> None:
    """Guards need a shell, so a plain list of words becomes that shell's script."""
    _set_words(editor, command, [*WRAPPING_SHELL, script, WRAPPED_MARK])


def edit_script(editor: Editor, command: ContainerCommand, spans: list[tuple[int, int, str]]) -> None:
    assert command.script
    key, node = command.script
    script = with_changes(node.real.text, spans)
    if command.is_wrapped and (words := _plain_words(script.strip())) and (len(words) > 1 or not _has_args(command)):
        _set_words(editor, command, words)
        return
    written = command.holder.merged()[key]
    if key in command.holder.real.entries and written.kind != "alias":
        editor.splicer.set_spans(node, spans)
        editor.intend(command.holder, key, [script if item is node else item.data() for item in written.items])
    else:
        _set_list(editor, command, key, [script if item is node else item.real.text for item in written.real.items])


def _plain_words(script: str) -> list[str]:
    """The words that the script was made from. There are none while it has guards, or once someone has edited it."""
    try:
        words = shlex.split(script)
    except ValueError:
        return []
    is_a_program = bool(words) and "=" not in words[0]
    return words if is_a_program and shlex.join(words) == script else []


def _set_words(editor: Editor, command: ContainerCommand, words: list[str]) -> None:
    if _has_args(command):
        # Kubernetes agents join a `command` of several items in different ways, but all agree on one with `args`.
        _set_list(editor, command, "command", words[:1])
        _set_list(editor, command, "args", words[1:])
    else:
        _set_list(editor, command, "command", words)


def _has_args(command: ContainerCommand) -> bool:
    arguments = command.holder.merged().get("args")
    return bool(arguments and arguments.real.items)


def _set_list(editor: Editor, command: ContainerCommand, key: str, texts: list[str]) -> None:
    """A list that is on one line stays so."""
    if command.holder.merged()[key].real.style == "flow":
        editor.splicer.set_key(command.holder.real, key, dump_flow(texts), before=key)
        editor.intend(command.holder, key, texts)
    else:
        editor.set(command.holder, key, texts, before=key)
