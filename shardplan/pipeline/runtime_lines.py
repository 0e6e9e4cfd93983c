"""The shell by which a step loads the runtime, and switches it on for one command.

docs/internals/runtime.md has the contract.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from shardplan.commands import shell
from shardplan.model import Loader
from shardplan.pipeline.joining import SHELL_FILE
from shardplan.runtime.plans import shards_as_text

BUNDLE_VARIABLE = "SHARDPLAN_BUNDLE"
RUNTIME_VARIABLE = "SHARDPLAN_RUNTIME_"  # With a digest, it names the start that an upload's bundles have in common.
INLINE_PLAN_NAME = "plan.json"

_LONGEST_LOADER = 180  # It leaves room for the indentation, in a line of 200.

_SCRIPT = r"/runtime(?P<older>/job)?\.sh"
_CHECKED_IN = re.compile(rf"SHARDPLAN_PLAN=(?P<plan>[\w./-]+) && \. ([\w./-]+|\$+{{SHARDPLAN_PLAN%/\*}}){_SCRIPT}")
_BUNDLE = rf"{BUNDLE_VARIABLE}=(\$+{{{RUNTIME_VARIABLE}\w+:\?}})?(?P<bundle>[\w+/=-]+)"
_INLINE = re.compile(rf'({_BUNDLE} && )?SHARDPLAN_PLAN=\$+\(mktemp -d\) && .*{_SCRIPT}"')
_SPLIT = re.compile(r"shardplan_split (?P<reference>\w+ [\d,-]+) \|\| exit; ")
_ADDED_PYTHON_PATH = re.compile(r'''(:|(?<=PYTHONPATH=))"\$+SHARDPLAN_PATH/?"''')


def checked_in_loader(plan: PurePosixPath, dollar: str) -> str:
    """`plan` is as the job sees it from where it starts."""
    loader = f"SHARDPLAN_PLAN={plan} && . {plan.parent}/{SHELL_FILE}"
    if len(loader) > _LONGEST_LOADER:
        return f"SHARDPLAN_PLAN={plan} && . {dollar}{{SHARDPLAN_PLAN%/*}}/{SHELL_FILE}"
    return loader


def inline_loader(dollar: str, bundle: str | None) -> str:
    """With no `bundle`, the step's `env` has it."""
    folder = f"{dollar}SHARDPLAN_PLAN"
    steps = [
        f"SHARDPLAN_PLAN={dollar}(mktemp -d)",
        f'echo "{dollar}{BUNDLE_VARIABLE}" | base64 -d | tar -xzf - -C "{folder}"',
        f'SHARDPLAN_PLAN="{folder}/{INLINE_PLAN_NAME}"',
        f'. "{dollar}{{SHARDPLAN_PLAN%/*}}/{SHELL_FILE}"',
    ]
    if bundle:
        steps.insert(0, f"{BUNDLE_VARIABLE}={bundle}")
    return " && ".join(steps)


def read_loader(text: str) -> Loader | None:
    if checked_in := _CHECKED_IN.fullmatch(text):
        return Loader(plan=checked_in["plan"], is_older=bool(checked_in["older"]))
    if inline := _INLINE.fullmatch(text):
        return Loader(bundle=inline["bundle"], is_older=bool(inline["older"]))
    return None


def with_split(command: str, command_id: str, shards: Sequence[int], dollar: str, *, as_it_is: bool = False) -> str:
    text = command if as_it_is else _keeping_the_runtime(command, dollar)
    return f"shardplan_split {command_id} {shards_as_text(shards)} || exit; {text}"


def with_combine(command: str, command_id: str, dollar: str, *, as_it_is: bool) -> str:
    text = command if as_it_is else _keeping_the_runtime(command, dollar)
    return f"shardplan_combine {command_id} || exit; {text}"


def without_split(text: str) -> tuple[str, str | None]:
    """The command as its author wrote it, and what names its part of a frozen plan."""
    if split := _SPLIT.match(text):
        return _ADDED_PYTHON_PATH.sub("", text[split.end() :]), split["reference"]
    return text, None


def _keeping_the_runtime(command: str, dollar: str) -> str:
    """A command that sets its own PYTHONPATH would leave pytest unable to import the runtime."""
    for token in reversed(shell.tokens(command)):
        if token.kind != "word" or not token.text.startswith("PYTHONPATH="):
            continue
        # As in job.sh, a trailing slash says that the folder stands in for an empty value.
        is_empty = command[token.start : token.end] == "PYTHONPATH="
        addition = f'"{dollar}SHARDPLAN_PATH/"' if is_empty else f':"{dollar}SHARDPLAN_PATH"'
        command = command[: token.end] + addition + command[token.end :]
    return command
