"""Tells the steps that run on Windows, whose shell cannot take POSIX guards."""

import re
from collections.abc import Mapping

from shardplan.dialects.base import Fields
from shardplan.dialects.reading.fields import agent_tags, plugins_in

_NAMES_WINDOWS = re.compile(r"windows|servercore|nanoserver|(?<![a-z])win(?![a-z])", re.IGNORECASE)
_WINDOWS_SHELL = re.compile(r"\b(powershell|pwsh|cmd\.exe)\b|^\W*cmd\b", re.IGNORECASE)
_WINDOWS_COMMAND = re.compile(r"\.(ps1|bat|cmd)\b(?![./-])|\$env:|\bpowershell\b|(?<![\w+%])%[A-Z_]{3,}%|(^|\s)\.\\\w")


def runs_on_windows(fields: Fields, top: Fields, env: Mapping[str, str]) -> bool:
    if agent_shell := env.get("BUILDKITE_SHELL"):
        return bool(_WINDOWS_SHELL.search(agent_shell))
    tags = agent_tags(top.get("agents")) | agent_tags(fields.get("agents") or fields.get("agent_query_rules"))
    if any(_NAMES_WINDOWS.search(f"{name}={value}") and value not in (False, "false") for name, value in tags.items()):
        return True
    for plugin in plugins_in(fields.get("plugins")):
        if _WINDOWS_SHELL.search(str(plugin.options.get("shell"))) or _NAMES_WINDOWS.search(
            str(plugin.options.get("image"))
        ):
            return True
    commands = fields.get("commands") or fields.get("command") or []
    text = (
        commands if isinstance(commands, str) else "\n".join(map(str, commands if isinstance(commands, list) else []))
    )
    return bool(_WINDOWS_COMMAND.search(text))
