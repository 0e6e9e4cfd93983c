"""Finds the commands whose coverage must be combined over all shards before it is reported or held to a threshold."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from shardplan.commands import shell
from shardplan.commands.effects.scope import read_script
from shardplan.commands.shell.programs import unwrapped
from shardplan.model import Command, RunnerCall, Step

_CONFIG_FILES = (
    ".coveragerc",
    ".coveragerc.toml",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "pytest.ini",
    "pytest.toml",
)
_MEASURES = re.compile(r"--cov(?![\w-])|\bcoverage run\b")
_ADDOPTS = re.compile(r"(?ms)^addopts\s*[=:].*?(?=^[\w\[][^\n]*[=\]]|\Z)")
_THRESHOLD = re.compile(r"(?m)(--cov-fail-under[=\s\"',]+|^\s*fail_under\s*[=:]\s*)(?!0+(\.0*)?\b(?!\.))")
_ADDS_TO_EARLIER_DATA = re.compile(r"--cov-append|\bcoverage run\b.* (-a|--append)\b")
_REPORT_FILE = re.compile(r"--cov-report[=\s\"',]+(xml|html|json|lcov|markdown)")
_REPORTING_VERBS = ("report", "xml", "html", "json", "lcov", "combine", "annotate")
_READS_COVERAGE = re.compile(r"cover|codecov")


def is_coverage_report(text: str) -> bool:
    """Whether the command does nothing but combine or report coverage."""
    if "coverage" not in text:
        return False
    programs = [unwrapped(call.words) for call in shell.calls(text) if call.words]
    return bool(programs) and all(
        words[0].rpartition("/")[2] == "coverage" and any(verb in _REPORTING_VERBS for verb in words[1:2])
        for words in programs
    )


def commands_to_combine(step: Step, cut: Collection[Command], used_after: Collection[str]) -> list[Command]:
    """`used_after` are the commands, and the names of the plugins, that run once all shards have passed."""
    if any("artifact download" in text for text in used_after):
        return []  # The step's author combines the data.
    options = _Options(step)
    is_read_after = any(map(_READS_COVERAGE.search, used_after))
    if not cut and not is_read_after and not options.may_append:
        return []
    measuring = {test: options.of(test) for test in step.tests if options.measures(test)}
    if is_read_after:
        return list(measuring)
    judged = [test for test, given in measuring.items() if _is_judged(step, test, given, options)]
    if judged and any(map(_ADDS_TO_EARLIER_DATA.search, measuring.values())):
        return list(measuring)
    return [test for test in judged if test in cut]


def _is_judged(step: Step, test: Command, given: str, options: "_Options") -> bool:
    """Whether the test's coverage meets a threshold, or goes into a report that is kept."""
    if _THRESHOLD.search(given) or (step.artifact_paths and _REPORT_FILE.search(given)):
        return True
    return "--cov" in given and any(map(_THRESHOLD.search, options.config_texts(test)))


class _Options:
    """All that a step's tests are given: on their lines, through the environment and by configuration."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._texts: dict[Path, str] = {}

    @cached_property
    def _from_the_step(self) -> str:
        """Any variable may be an option, as PYTEST_ADDOPTS is."""
        exports = [command.text for command in self._step.commands if command.role == "setup" and command.changes_shell]
        sourced = [text for command in self._step.commands for text in command.effects.sourced]
        return "\n".join([*self._step.env.values(), *exports, *sourced])

    @property
    def may_append(self) -> bool:
        if len(self._step.tests) < 2:
            return False
        first_and_last = [self.of(self._step.tests[0]), self.of(self._step.tests[-1])]
        own = (" ".join(call.words) for test in self._step.tests for call in test.effects.runner_calls)
        return any("-a" in text and _ADDS_TO_EARLIER_DATA.search(text) for text in (*first_and_last, *own))

    def measures(self, test: Command) -> bool:
        given = self.of(test)
        return bool(_MEASURES.search(given)) and "--no-cov " not in f"{given} ".replace("\n", " ")

    def of(self, test: Command) -> str:
        calls = test.effects.runner_calls
        parts = [test.text, *(" ".join(call.words) for call in calls)]
        if not calls or any(map(_is_pytest, calls)):
            parts.append(self._from_the_step)
            parts += [found[0] for text in self.config_texts(test) for found in _ADDOPTS.finditer(text)]
        return "\n".join(parts)

    def config_texts(self, test: Command) -> list[str]:
        folders = {Path(), test.folder.path}
        folders |= {call.folder.path for call in test.effects.runner_calls if call.folder}
        paths = [folder / name for folder in folders for name in _CONFIG_FILES]
        paths += map(test.folder.locate, re.findall(r"(?:--cov-config|--rcfile|-c)[= ](\S+)", test.text))
        for path in paths:
            if path not in self._texts:
                self._texts[path] = read_script(path) or ""
        return [self._texts[path] for path in paths if self._texts[path]]


def _is_pytest(call: RunnerCall) -> bool:
    return any(word.endswith(("pytest", "py.test")) for word in call.words)
