"""Tells the steps that run on Windows, whose shell cannot take POSIX guards."""

import re
from collections.abc import Mapping

from shardplan.config import as_list
from shardplan.model import Plugin
from shardplan.pipeline.dialects.base import Fields
from shardplan.pipeline.reading.fields import agent_tags, mapping, plugins_in

_NAMES_WINDOWS = re.compile(r"(?<!non-)(?<!!)windows|servercore|nanoserver|(?<![a-z])win(?![a-z])", re.IGNORECASE)
_NAMES_POSIX = re.compile(r"linux|ubuntu|debian|darwin|macos", re.IGNORECASE)
_WINDOWS_SHELL = re.compile(r"\b(powershell|pwsh|cmd\.exe)\b|^\W*cmd\b", re.IGNORECASE)
# A name such as `app.cmd` counts only where a program stands, since it may also be a Python module or a file to read.
_WINDOWS_PROGRAM = re.compile(
    r"""(^|[;&|])\s*(call\s+)?["']?([^\s=]+\.(ps1|bat|cmd)|(powershell|pwsh)(\.exe)?|cmd(\.exe)? /c)["']?(\s|$)""",
    re.IGNORECASE | re.MULTILINE,
)
_WINDOWS_SYNTAX = re.compile(r"\$env:[A-Za-z]|(?<![\w+%])%[A-Z_]{3,}%|(^|\s)\.\\\w")


def runs_on_windows(fields: Fields, top: Fields, env: Mapping[str, str]) -> bool:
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
