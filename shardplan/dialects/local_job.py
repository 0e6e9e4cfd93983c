"""One shard of a step, as an agent would be given it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shardplan.dialects.table import dialect_of
from shardplan.model.command import Command
from shardplan.model.step import Step
from shardplan.model.variables import COUNT, INDEX
from shardplan.sharding.guards.writing import in_subshell
from shardplan.sharding.jobs.lines import gives_the_index

_EXPANDED_BY_AN_UPLOAD = re.compile(
    r"\$\$|\\\$|\$(?P<bare>[A-Za-z]\w*)|\$\{(?P<braced>[A-Za-z]\w*)(?:(?P<operator>:?-)(?P<default>[^{}]*))?\}"
)
_NEEDS_A_LINE_OF_ITS_OWN = re.compile(r"[#\n]|[&;]$")


@dataclass(frozen=True)
class Upload:
    """What `pipeline upload` does to the `$` signs of a step."""

    interpolates: bool
    env: Mapping[str, str] | None = None  # The uploader's variables. With None, they are left for the shell.

    def passed_on(self, text: str) -> str:
        if not self.interpolates:
            return text
        return _EXPANDED_BY_AN_UPLOAD.sub(self._expanded, text)

    def _expanded(self, found: re.Match[str]) -> str:
        name = found["bare"] or found["braced"]
        if not name:
            return "$"
        if self.env is None:
            return found[0]
        if found["operator"] == "-":
            return self.env.get(name, found["default"])
        return self.env.get(name) or found["default"] or ""


@dataclass(frozen=True)
class LocalJob:
    folder: Path
    env: dict[str, str]
    script: str
    own_commands: list[str]  # Those that the guards let this shard run.

    @property
    def preview(self) -> str:
        lines = [f"export {name}={shlex.quote(value)}" for name, value in self.env.items()]
        if self.folder != Path():
            lines.append(f"cd {shlex.quote(str(self.folder))}")
        return "\n".join([*lines, *self.own_commands])

    def one_line(self, host: str | None) -> str:
        """To paste into a shell at the checkout's root. A host is taken to have the checkout at the same path."""
        script = self.preview
        if not any(_NEEDS_A_LINE_OF_ITS_OWN.search(text) for text in (*self.own_commands, *self.env.values())):
            script = "; ".join(script.splitlines())
        line = f"bash -e -c {shlex.quote(script)}"
        if not host:
            return line
        in_the_checkout = f"cd {shlex.quote(str(Path.cwd()))} && {line}"
        return f"ssh {host} {shlex.quote(in_the_checkout)}"


def local_job(step: Step, shard: int, upload: Upload) -> LocalJob:
    dialect = dialect_of(step)

    def in_the_job(text: str) -> str:
        return upload.passed_on(dialect.as_generated(text))

    env = {name: in_the_job(value) for name, value in step.env.items()}
    entries = step.jobs[shard].entries if step.jobs else step.entries
    if step.count > 1 and not step.jobs:
        env |= {INDEX: str(shard), COUNT: str(step.count)}
    own_commands = []
    for entry in entries:
        if entry.loader or gives_the_index(entry.text):
            own_commands.append(in_the_job(entry.text))
        for command in entry.commands:
            if not command.guard or shard in command.guard.shards:
                own_commands.append(in_the_job(_without_guard(command)))
    separator = " && " if step.runs_joined else "\n"
    script = separator.join(entry.text for entry in entries)
    return LocalJob(step.folder.path, env, in_the_job(script), own_commands)


def _without_guard(command: Command) -> str:
    if command.guard and command.plan_reference:
        return in_subshell(command.guard.body) if command.guard.subshell else command.guard.body
    return command.foreign_flags or command.text
