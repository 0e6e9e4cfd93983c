"""What a sharded step leaves to one follow-up job, which runs when all its shards have passed.

That is the commands and plugins under `after`, and any coverage that must be combined before it is judged.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from shardplan.commands.advice import about
from shardplan.commands.order import errexit_turned_off
from shardplan.commands.plugins import is_listed
from shardplan.commands.sessions import set_up_of, why_whole
from shardplan.commands.texts import remembered, text_of
from shardplan.model import Command, FollowUpWork, Obstacle, Step

_CONFIG_FILES = ".coveragerc .coveragerc.toml pyproject.toml setup.cfg tox.ini pytest.ini pytest.toml".split()
_NAMES_A_CONFIG_FILE = re.compile(r"(?:--cov-config|--rcfile|-c)[= ](\S+)")
_ADDOPTS = re.compile(r"(?ms)^addopts\s*[=:].*?(?=^[\w\[][^\n]*[=\]]|\Z)")
_MEASURES = re.compile(r"--cov(?![\w-])|\bcoverage run\b")
_MEASURES_NOTHING = re.compile(r"--no-cov(?!\S)")
_THRESHOLD = re.compile(r"(?m)(--cov-fail-under[=\s\"',]+|^\s*fail_under\s*[=:]\s*)(?!0+(\.0*)?\b(?!\.))")
_ADDS_TO_EARLIER_DATA = re.compile(r"--cov-append|\bcoverage run\b.* (-a|--append)\b")
_REPORT_FILE = re.compile(r"--cov-report[=\s\"',]+(xml|html|json|lcov|markdown)")
_READS_COVERAGE = re.compile(r"cover|codecov")


class _Coverage(NamedTuple):
    """What becomes of one test's coverage."""

    is_judged: bool  # It meets a threshold, or goes into a report that is kept.
    appends: bool  # It is added to that of the tests before it.


def follow_up_work(step: Step, cut: Collection[Command]) -> FollowUpWork | None:
    """`cut` are the commands that run on several shards. None means that the step needs no follow-up."""
    commands = [command.text for command in step.commands if command.role == "after"]
    plugins = [plugin.name for plugin in step.plugins if is_listed(plugin, step.settings.after)]
    if step.follow_up:
        commands += step.follow_up.commands
        plugins += step.follow_up.plugins
    combined = _tests_to_combine(step, cut, commands + plugins)
    if not (commands or plugins or combined):
        return None
    return FollowUpWork(tuple(commands), tuple(plugins), tuple(test.id for test in combined))


def work_that_it_cannot_do(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    """What keeps the follow-up job from running, or from getting each shard's coverage."""
    work = follow_up_work(step, cut)
    if work is None:
        return
    combined = [test for test in step.tests if test.id in work.combined]
    need = "its coverage must be combined" if combined else "`after` runs"
    if limit := step.limits.no_follow_up:
        by_hand = "Move the threshold or the commands to a step of your own that depends on this one"
        yield Obstacle(limit.line, f"{need} in a follow-up job, but {limit.why}. {by_hand}")
    if combined and step.matrix and len(step.matrix.combinations) > 1:
        by_hand = "Move the threshold or the report to a step of your own that depends on this one"
        why = f"{need} in a follow-up job, which would mix its combinations"
        yield Obstacle(step.line_of("matrix"), f"{why}. {by_hand}")
    if any(command.role == "after" for command in step.commands) and (off := errexit_turned_off(step)):
        why = "lets the step go on after a failed test, while `after` waits for all of them to pass"
        yield about(off, f"{why}; put `set -e` before the last test")

    for test in combined:
        if not test.can_be_cut or test.changes_shell:
            why = (
                f"the coverage of `{test.text}` must be combined with the other shards'. That is done for pytest "
                "alone: list a script that runs it under `inside`. Or upload each shard's data as an artifact, and "
                f"list `buildkite-agent artifact download`, and then the report, under steps.{step.key}.after"
            )
            yield Obstacle(test.line, why)
        elif whole := why_whole(step, test):
            yield Obstacle(test.line, f"{need} in a follow-up job, but {whole}")
    for container in step.containers:
        if combined and str(container.options.get("mount-buildkite-agent")).lower() != "true":
            why = f"the follow-up job downloads each shard's coverage, so give the {container.short_name} plugin"
            yield Obstacle(step.line_of("plugins"), f"{why} `mount-buildkite-agent: true`")


def _tests_to_combine(step: Step, cut: Collection[Command], used_after: list[str]) -> list[Command]:
    """`used_after` are the commands, and the names of the plugins, that run once all shards have passed."""
    if any("artifact download" in text for text in used_after):
        return []  # The step's author combines the data.
    measured = _coverage_of_tests(step)
    if any(map(_READS_COVERAGE.search, used_after)):
        return list(measured)
    judged = [test for test, coverage in measured.items() if coverage.is_judged]
    if judged and len(step.tests) > 1 and any(coverage.appends for coverage in measured.values()):
        return list(measured)
    return [test for test in judged if test in cut]


# Planning asks about a step for each layout that it weighs.
@lru_cache(maxsize=1024)
def _coverage_of_tests(step: Step) -> dict[Command, _Coverage]:
    """For each test that measures it: on its line, through the environment or by configuration."""
    set_up = set_up_of(step)  # Any variable may be an option, as PYTEST_ADDOPTS is.
    found = {}
    for test in step.tests:
        calls = test.effects.runner_calls
        folders = {Path(), test.folder.path, *(call.folder.path for call in calls if call.folder)}
        configs = [text for folder in folders for text in _configuration_in(folder)]
        configs += [text_of(test.folder.locate(name)) for name in _NAMES_A_CONFIG_FILE.findall(test.text)]

        parts = [test.text, *(" ".join(call.words) for call in calls)]
        if not calls or any(word.endswith(("pytest", "py.test")) for call in calls for word in call.words):
            parts += set_up
            for text in configs:
                parts += _ADDOPTS.findall(text) if "addopts" in text else []
        given = "\n".join(parts)
        if not _MEASURES.search(given) or _MEASURES_NOTHING.search(given):
            continue

        has_threshold = _THRESHOLD.search(given) or ("--cov" in given and any(map(_THRESHOLD.search, configs)))
        keeps_a_report = step.artifact_paths and _REPORT_FILE.search(given)
        found[test] = _Coverage(bool(has_threshold or keeps_a_report), bool(_ADDS_TO_EARLIER_DATA.search(given)))
    return found


@remembered
def _configuration_in(folder: Path) -> list[str]:
    return [text for name in _CONFIG_FILES if (text := text_of(folder / name))]
