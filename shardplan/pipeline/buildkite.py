"""A step as Buildkite's own fields describe it, before its commands are read. Every dialect starts from this."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from shardplan.commands import role_from_settings, starts_a_script
from shardplan.config import StepSettings, as_list
from shardplan.model import Command, Limits, Obstacle, Plugin, Scheduling, Step
from shardplan.pipeline import fields as field
from shardplan.pipeline.fields import Fields, agent_tags, mapping, plugins_in
from shardplan.yamltree import Node

NAME = "Buildkite"

_NAMES_WINDOWS = re.compile(r"(?<!non-)(?<!!)windows|servercore|nanoserver|(?<![a-z])win(?![a-z])", re.IGNORECASE)
_NAMES_POSIX = re.compile(r"linux|ubuntu|debian|darwin|macos", re.IGNORECASE)
_WINDOWS_SHELL = re.compile(r"\b(powershell|pwsh|cmd\.exe)\b|^\W*cmd\b", re.IGNORECASE)
# A name such as `app.cmd` counts only where a program stands, since it may also be a Python module or a file to read.
_WINDOWS_PROGRAM = re.compile(
    r"""(^|[;&|])\s*(call\s+)?["']?([^\s=]+\.(ps1|bat|cmd)|(powershell|pwsh)(\.exe)?|cmd(\.exe)? /c)["']?(\s|$)""",
    re.IGNORECASE | re.MULTILINE,
)
_WINDOWS_SYNTAX = re.compile(r"\$env:[A-Za-z]|(?<![\w+%])%[A-Z_]{3,}%|(^|\s)\.\\\w")
# With none of these, a command is one call in cmd.exe and in PowerShell, as it is to our reader of POSIX shell.
_MORE_THAN_A_CALL = re.compile(r"[&|<>;(){}^`\n]")
_READS_A_STATUS = re.compile(r"errorlevel|lastexitcode|\$\?|^\s*@?goto\b", re.IGNORECASE)


def plain_step(key: str, node: Node, fields: Fields, settings: StepSettings, path: Path) -> Step:
    """With nothing yet from the pipeline or the group around it."""
    lines = {name: written.line for name, (written, _) in node.real.entries.items()}
    count = field.whole_number(fields, "parallelism")
    priority = fields.get("priority")
    limits = Limits(ambiguous=_ambiguity(node))
    if "matrix" in fields and "parallelism" in fields:
        why = "Buildkite allows no `parallelism` on a matrix step; remove it"
        limits = replace(limits, ambiguous=Obstacle(lines.get("parallelism", node.line), why))
    if field.may_fail_softly(fields):
        why = "with `soft_fail` that job would also run when a shard has failed"
        limits = replace(limits, no_follow_up=Obstacle(min(lines.values(), default=node.line), why))
    return Step(
        key,
        field.label_of(fields),
        settings,
        NAME,
        path,
        node.line,
        lines,
        has_key=bool(field.explicit_key(fields)),
        limits=limits,
        artifact_paths=field.artifact_paths_of(fields),
        plugins=field.plugins_in(fields.get("plugins")),
        count=count or 1,
        count_is_known=count is not None or fields.get("parallelism") is None,
        timeout_minutes=field.whole_number(fields, field.timeout_key(fields)),
        stated_gpus=settings.gpus,
        may_fail_softly=field.may_fail_softly(fields),
        scheduling=Scheduling(
            is_optional=fields.get("skip") not in (None, False, "false", ""),
            priority=priority if isinstance(priority, int) else 0,
            concurrency=field.whole_number(fields, "concurrency"),
            concurrency_group=str(fields.get("concurrency_group") or key),
            starts_in_order=fields.get("concurrency_method") != "eager",
        ),
    )


def _ambiguity(node: Node) -> Obstacle | None:
    """The agent takes a repeated key, but its author may mean the value that the agent drops."""
    for written in (node, *node.merge_sources()):
        for name, line in written.repeated.items():
            return Obstacle(line, f"it gives `{name}` twice; keep one")
    if {"timeout", "timeout_in_minutes"} <= node.merged().keys():
        return Obstacle(node.line, "it has both `timeout` and `timeout_in_minutes`; keep one")
    return None


def in_its_pipeline(step: Step, fields: Fields, top: Fields) -> Step:
    """The step, with what it inherits from the fields at the top of its file."""
    env = field.env_of(top) | field.env_of(fields)
    if _runs_on_windows(fields, top, env):
        step = step.with_limits(
            not_posix=Obstacle(step.line, "it runs on Windows, whose shell cannot take POSIX guards")
        )
    return replace(
        step,
        env=env,
        has_full_checkout=field.has_full_checkout(field.checkout_of(top, fields), env),
        scheduling=replace(step.scheduling, queue=field.queue_of(fields) or field.queue_of(top)),
    )


def _runs_on_windows(fields: Fields, top: Fields, env: Mapping[str, str]) -> bool:
    """What the step says of its shell, agent or container outranks the look of its commands."""
    if agent_shell := env.get("BUILDKITE_SHELL"):
        return bool(_WINDOWS_SHELL.search(agent_shell))
    tags = agent_tags(top.get("agents")) | agent_tags(fields.get("agents") or fields.get("agent_query_rules"))
    agent = " ".join(f"{name}={value}" for name, value in tags.items() if value not in (False, "false"))
    plugins = plugins_in(fields.get("plugins"))
    if _NAMES_WINDOWS.search(agent):
        return True
    if _NAMES_POSIX.search(agent):
        return False
    if any(map(_has_a_windows_container, plugins)):
        return True
    lines = [*as_list(fields.get("commands") or fields.get("command") or [])]
    for plugin in plugins:
        lines.append(" ".join(map(str, as_list(plugin.options.get("command") or []))))
    text = "\n".join(map(str, lines))
    return bool(_WINDOWS_PROGRAM.search(text) or _WINDOWS_SYNTAX.search(text))


def _has_a_windows_container(plugin: Plugin) -> bool:
    options = plugin.options
    if _WINDOWS_SHELL.search(str(options.get("shell"))) or _NAMES_WINDOWS.search(str(options.get("image"))):
        return True
    nodes = [mapping(options.get(key)).get("nodeSelector") for key in ("podSpec", "podSpecPatch")]
    return bool(_NAMES_WINDOWS.search(str(nodes)))


def with_whole_commands(step: Step, *, is_a_script: bool) -> Step:
    """Only named jobs can shard a multi-node or Windows step, and they cut none of its commands.

    The runtime needs a POSIX shell, and one job for each shard.
    """
    if step.needs_index or not (step.limits.cannot_be_parallel or step.limits.not_posix):
        return step
    entries = []
    for entry in step.entries:
        commands = [replace(command, can_be_cut=False) for command in entry.commands]
        if step.limits.not_posix:
            commands = [_on_windows(step, command) for command in commands]
        entries.append(replace(entry, commands=tuple(commands)))
    step = replace(step, entries=tuple(entries))
    if step.limits.not_posix and not step.limits.unreadable:
        return step.with_limits(unreadable=_why_not_line_by_line(step, is_a_script=is_a_script))
    return step


def _on_windows(step: Step, command: Command) -> Command:
    if command.guard or role_from_settings(command.text, step.settings):
        return command
    is_plain = not _MORE_THAN_A_CALL.search(command.text) and not starts_a_script(command.text)
    is_its_own_call = all(call.is_direct for call in command.effects.runner_calls)
    if is_plain and is_its_own_call and command.role != "unclear":
        return command
    return replace(command, role="unclear", why="could be a test or set-up, since a Windows shell is not read")


def _why_not_line_by_line(step: Step, *, is_a_script: bool) -> Obstacle | None:
    for command in step.commands:
        if _READS_A_STATUS.search(command.text):
            return Obstacle(command.line, f"`{command.text}` depends on the commands around it; put them in a script")
        if command.text.endswith(("^", "`")) or (is_a_script and "\n" in command.text):
            return Obstacle(command.line, "a Windows script is not read; give each command a list item of its own")
    return None
