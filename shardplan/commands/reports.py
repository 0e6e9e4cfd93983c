"""The rule on the report files of a cut command, which every shard would upload under the same name."""

import posixpath
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from itertools import islice

from shardplan.commands import shell
from shardplan.commands.texts import text_of, without_braces
from shardplan.config import as_list
from shardplan.model import INDEX, Command, Obstacle, Step

_REPORT_OPTION = re.compile(r"--(?:junit-?xml|html|report-log|json-report-file|log-file)[=\s\"',]+([^\s\"',;&|]+)")
_NO_FIXED_FILE = re.compile(r"\$|^\d+$|^/dev/")  # A variable, a file descriptor or a device.
_PYTEST_CONFIG_FILES = ("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")
_MOST_CHOICES = 100  # With more spellings of its braces than these, a glob is taken to match every file.


def reports_of_one_name(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    """The runtime renames pytest's own reports, but not what the shell writes, nor for those that read them."""
    advice = f"put $${INDEX} in its name"
    for command in cut:
        for path in _written_by_the_shell(command):
            if _is_uploaded(step, path):
                yield Obstacle(command.line, f"every shard would upload its own {path} as one artifact; {advice}")
        for path in uploaded_reports(step, command):
            if _is_named_elsewhere(step, command, posixpath.basename(path)):
                why = f"each shard's {path} needs a name of its own as an artifact, but the step reads it by this one"
                yield Obstacle(command.line, f"{why}; {advice}, and read it by a glob")


def uploaded_reports(step: Step, command: Command) -> list[str]:
    """The paths, from the checkout's root, of the reports that pytest writes and the step uploads as artifacts."""
    if step.combinations:
        return sorted({path for each in step.in_each_combination(command) for path in uploaded_reports(*each)})
    if not _upload_patterns(step):
        return []
    configs = [text_of(command.folder.locate(name)) for name in _PYTEST_CONFIG_FILES]
    texts_in = [(command.folder, text) for text in (command.text, *step.env.values(), *configs)]
    texts_in += [(call.folder, " ".join(call.words)) for call in command.effects.runner_calls if call.folder]
    paths = set()
    for folder, text in texts_in:
        for name in _REPORT_OPTION.findall(text):
            if "$" not in name:
                paths.add(folder.locate(name).as_posix())
    return sorted(path for path in paths if _is_uploaded(step, path))


def artifact_path_for(step: Step, report: str) -> str | None:
    """The glob for the names that the runtime gives the report, unless another of the step's uploads those."""
    stem, suffix = posixpath.splitext(report)
    pattern = f"{stem}-shard*{suffix}"
    if pattern in step.artifact_paths or not _is_uploaded(step, pattern.replace("*", "0")):
        return pattern
    return None


def _is_uploaded(step: Step, path: str) -> bool:
    for pattern in _upload_patterns(step):
        choices = list(islice(without_braces(pattern), _MOST_CHOICES + 1))
        if len(choices) > _MOST_CHOICES:
            return True
        for glob in map(posixpath.normpath, choices):
            if fnmatchcase(path, glob) or fnmatchcase(path, glob.replace("**/", "")):
                return True
    return False


def _upload_patterns(step: Step) -> list[str]:
    """The globs that the step, or its artifacts plugin, uploads."""
    patterns = list(step.artifact_paths)
    for plugin in step.plugins:
        if plugin.short_name == "artifacts":
            for item in as_list(plugin.options.get("upload") or []):
                patterns.append(str(item.get("from") if isinstance(item, dict) else item))
    return patterns


def _written_by_the_shell(command: Command) -> list[str]:
    names = []
    for call in shell.calls(command.text):
        names += [redirection.target for redirection in call.redirections if ">" in redirection.operator]
        if call.program == "tee":
            names += [word for word in call.words[1:] if not word.startswith("-")]
    return [command.folder.locate(name).as_posix() for name in names if not _NO_FIXED_FILE.search(name)]


def _is_named_elsewhere(step: Step, writer: Command, name: str) -> bool:
    readers = [command.text for command in step.commands if command is not writer and command.role != "test"]
    readers += [str(plugin.options) for plugin in step.plugins]
    return any(name in text for text in readers)
