"""One shard of a step, as an agent would be given it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shardplan.model.step import Step
from shardplan.model.variables import COUNT, INDEX
from shardplan.runners.pytest import own_flags

LEFT_TO_THE_SHELL: Mapping[str, str] = {}  # as the uploader's variables: expand none, since the line is printed
_UPLOAD_EXPANDS = re.compile(r"\$\$|\\\$|\$([A-Za-z]\w*)|\$\{([A-Za-z]\w*)(?:(:?-)([^{}]*))?\}")


@dataclass(frozen=True)
class LocalJob:
    folder: Path
    env: dict[str, str]
    script: str
    own_commands: list[str]  # those that the guards let this shard run

    @property
    def preview(self) -> str:
        lines = [f"export {name}={shlex.quote(value)}" for name, value in self.env.items()]
        lines += [f"cd {shlex.quote(str(self.folder))}"] if self.folder != Path() else []
        return "\n".join([*lines, *self.own_commands])

    def one_line(self, host: str | None) -> str:
        """To paste into a shell at the checkout's root. A host is taken to have the checkout at the same path."""
        line = f"bash -e -c {shlex.quote('; '.join(self.preview.splitlines()) if self._fits_a_line else self.preview)}"
        return f"ssh {host} {shlex.quote(f'cd {shlex.quote(str(Path.cwd()))} && {line}')}" if host else line

    @property
    def _fits_a_line(self) -> bool:
        return not any(re.search(r"[#\n]|[&;]$", text) for text in (*self.own_commands, *self.env.values()))


def local_job(step: Step, shard: int, uploader_env: Mapping[str, str] | None) -> LocalJob:
    """`uploader_env` is None for a pipeline that is uploaded with no interpolation."""

    def uploaded(text: str) -> str:
        text = text.replace("'", '"') if step.vllm else text
        return text if uploader_env is None else _UPLOAD_EXPANDS.sub(lambda found: _expanded(found, uploader_env), text)

    env = {name: uploaded(_as_text(value)) for name, value in step.env.items()}
    env |= {INDEX: str(shard), COUNT: str(step.count)} if step.count > 1 else {}
    own = [
        uploaded((c.foreign_flags or c.text) + (own_flags(c.plan_reference) if c.plan_reference else ""))
        for c in step.commands
        if not c.guard or shard in c.guard.shards
    ]
    script = (" && " if step.parent else "\n").join(entry.text for entry in step.entries)
    return LocalJob(step.folder.path, env, uploaded(script), own)


def _expanded(found: re.Match[str], env: Mapping[str, str]) -> str:
    name = found[1] or found[2]
    if not name or env is LEFT_TO_THE_SHELL:
        return found[0] if name else "$"
    use_default = found[3] and (name not in env or (found[3] == ":-" and not env[name]))
    return found[4] if use_default else env.get(name, "")


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
