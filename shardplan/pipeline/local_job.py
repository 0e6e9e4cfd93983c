"""One shard of a step, as an agent would be given it."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardplan.commands import shell
from shardplan.model import STORE, Command, Entry, Shard, Step
from shardplan.pipeline import vllm
from shardplan.pipeline.follow_up import MARKER, downloads_coverage
from shardplan.pipeline.jobs import gives_the_index
from shardplan.pipeline.matrix import is_own_line

_EXPANDED_BY_AN_UPLOAD = re.compile(
    r"\$\$|\\\$|\$(?P<bare>[A-Za-z]\w*)|\$\{(?P<braced>[A-Za-z]\w*)(?:(?P<operator>:?-)(?P<default>[^{}]*))?\}"
)
_NEEDS_A_LINE_OF_ITS_OWN = re.compile(r"[#\n]|[&;]$")
_NOT_IN_A_HEADER = re.compile(r"""["'$]""")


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


def local_job(step: Step, shard: int, upload: Upload, *, store: str = "", with_headers: bool = False) -> LocalJob:
    """With no `store`, a shard of a shared step runs the units that were planned for it.

    `with_headers` adds the line that the dialect's generator prints before each command, which an audit goes by.
    """
    job = step.shard(shard)
    env = {**_env(step, upload), **job.env}
    if step.shares_today:
        # A job that took itself for a retry would run the other shards' units too.
        env |= {STORE: store, "BUILDKITE_RETRY_COUNT": "0"}
    lines = []
    for number, entry in enumerate(job.entries, 1):
        if with_headers and (header := _header(step, entry, number, len(job.entries))):
            lines.append(f"echo {shlex.quote(header)}")
        # Set-up may have named the fleet's store, and each claim reads the variable anew.
        if any(command.is_claimed for command in entry.commands):
            lines.append(f"{STORE}={shlex.quote(store)}")
        lines.append(_in_the_job(step, entry.text, upload))
    own_commands = [_in_the_job(step, text, upload) for text in _own_commands(job)]
    return LocalJob(step.folder.path, env, _joined(step, lines), own_commands)


def follow_up_job(step: Step, upload: Upload) -> LocalJob:
    """For the checkout in which the shards ran. Their coverage is there already, so it is not downloaded."""
    assert step.follow_up
    texts = [text for text in step.follow_up.copied if not downloads_coverage(text)]
    texts += [MARKER, *step.follow_up.commands]
    commands = [_in_the_job(step, text, upload) for text in texts]
    return LocalJob(step.folder.path, _env(step, upload), _joined(step, commands), commands)


def announced_commands(step: Step, shard: int) -> dict[str | int, str]:
    """What a shard starts when its log shows a marker with this id, or a header with this number."""
    announced: dict[str | int, str] = {}
    for number, entry in enumerate(step.shard(shard).entries, 1):
        for command in entry.commands:
            guard = command.guard
            announced[command.id] = command.text
            # A header is printed even where a guard or a claim then skips the command.
            if not guard or (not command.is_claimed and shard in guard.shards):
                announced.setdefault(number, command.text)
    return announced


def _header(step: Step, entry: Entry, number: int, total: int) -> str:
    """Commands that are inherited have no markers in them, so they get the headers of the step that they are from."""
    author = step.head if step.inherits_commands else step
    if not author.prints_headers:
        return ""
    first_line = _NOT_IN_A_HEADER.sub("", entry.text.partition("\n")[0])
    return vllm.COMMAND_HEADER.template.format(number=number, total=total, preview=first_line)


def _own_commands(job: Shard) -> list[str]:
    own = set(job.commands)
    texts = []
    for entry in job.entries:
        if entry.loader or gives_the_index(entry.text) or is_own_line(entry.text):
            texts.append(entry.text)
        texts += [_without_guard(command) for command in entry.commands if command in own]
    return texts


def _env(step: Step, upload: Upload) -> dict[str, str]:
    return {name: _in_the_job(step, value, upload) for name, value in step.env.items()}


def _joined(step: Step, texts: Sequence[str]) -> str:
    separator = " && " if step.runs_joined else "\n"
    return separator.join(texts)


def _in_the_job(step: Step, text: str, upload: Upload) -> str:
    return upload.passed_on(vllm.as_generated(step, text))


def _without_guard(command: Command) -> str:
    if command.guard and command.plan_reference:
        return shell.in_subshell(command.guard.body) if command.guard.subshell else command.guard.body
    return command.foreign_flags or command.text
