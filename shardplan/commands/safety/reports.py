"""The report files of a cut command, which every shard would upload under the same name."""

import posixpath
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from shardplan.commands import shell
from shardplan.commands.effects.scope import read_script
from shardplan.commands.safety.plugins import short_name
from shardplan.config import as_list
from shardplan.model import INDEX, Command, Obstacle, Step

_REPORT_OPTION = re.compile(r"--(?:junit-?xml|html|report-log|json-report-file|log-file)[=\s\"',]+([^\s\"',;&|]+)")
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_CHOICES = 100  # Beyond these, a glob is taken to match every file.
_PYTEST_CONFIG_FILES = ("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")


def uploaded_reports(step: Step, command: Command) -> list[str]:
    """The paths, from the checkout's root, of the reports that pytest writes and the step uploads as artifacts."""
    if not _upload_patterns(step):
        return []
    everywhere = [
        *step.env.values(),
        *(read_script(command.folder.locate(name)) or "" for name in _PYTEST_CONFIG_FILES),
    ]
    texts_in = [(command.folder, text) for text in (command.text, *everywhere)]
    texts_in += [(call.folder, " ".join(call.words)) for call in command.effects.runner_calls if call.folder]
    paths = set()
    for folder, text in texts_in:
        paths |= {folder.locate(name).as_posix() for name in _REPORT_OPTION.findall(text) if "$" not in name}
    return sorted(path for path in paths if is_uploaded(step, path))


def renamed_pattern(report: str) -> str:
    """The glob for the names that the runtime gives the report, one for each shard."""
    stem, suffix = posixpath.splitext(report)
    return f"{stem}-shard*{suffix}"


def is_uploaded(step: Step, path: str) -> bool:
    for pattern in map(posixpath.normpath, _upload_patterns(step)):
        if fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("**/", "")):
            return True
    return False


def _upload_patterns(step: Step) -> list[str]:
    """The globs that the step, or its artifacts plugin, uploads."""
    patterns = list(step.artifact_paths)
    for plugin in step.plugins:
        if short_name(plugin) == "artifacts":
            uploads = as_list(plugin.options.get("upload") or [])
            patterns += [str(item.get("from") if isinstance(item, dict) else item) for item in uploads]
    return [choice for pattern in patterns for choice in _choices_in(pattern)]


def _choices_in(pattern: str) -> list[str]:
    """`*.{xml,html}` as its two globs."""
    found = _CHOICES.search(pattern)
    if not found:
        return [pattern]
    choices = []
    for word in found[1].split(","):
        choices += _choices_in(pattern[: found.start()] + word + pattern[found.end() :])
        if len(choices) > _MOST_CHOICES:
            return ["*"]
    return choices


def report_obstacles(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    advice = f"put $${INDEX} in its name"
    for command in cut:
        for path in _written_by_the_shell(command):
            if is_uploaded(step, path):
                yield Obstacle(command.line, f"every shard would upload its own {path} as one artifact; {advice}")
        for path in uploaded_reports(step, command):
            if _is_named_elsewhere(step, command, posixpath.basename(path)):
                why = f"each shard's {path} needs a name of its own as an artifact, but the step reads it by this one"
                yield Obstacle(command.line, f"{why}; {advice}, and read it by a glob")


def _written_by_the_shell(command: Command) -> list[str]:
    names = []
    for call in shell.calls(command.text):
        names += [redirection.target for redirection in call.redirections if ">" in redirection.operator]
        if call.words[:1] == ("tee",):
            names += [word for word in call.words[1:] if not word.startswith("-")]
    files = [name for name in names if "$" not in name and not name.isdecimal() and not name.startswith("/dev/")]
    return [command.folder.locate(name).as_posix() for name in files]


def _is_named_elsewhere(step: Step, writer: Command, name: str) -> bool:
    readers = [command.text for command in step.commands if command is not writer and command.role != "test"]
    return any(name in text for text in (*readers, *(str(plugin.options) for plugin in step.plugins)))


def artifact_path_for(step: Step, report: str) -> str | None:
    pattern = renamed_pattern(report)
    if pattern in step.artifact_paths or not is_uploaded(step, pattern.replace("*", "0")):
        return pattern
    return None
