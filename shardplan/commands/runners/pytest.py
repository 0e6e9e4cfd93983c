"""pytest: what its command line selects, and the flags that shard it."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from shardplan.commands import shell
from shardplan.commands.runners import pytest_files, pytest_fixtures
from shardplan.commands.runners.base import Runner
from shardplan.commands.runners.launchers import launch_in
from shardplan.commands.runners.pytest_output import PytestOutput
from shardplan.commands.runners.pytest_targets import likely_targets
from shardplan.commands.shell.programs import unwrapped
from shardplan.model import INDEX, Folder, TestCall, file_of, normal_target

_OPTIONS_WITH_A_VALUE = frozenset(
    "-k -m -p -c -o -n -W -r --ignore --ignore-glob --deselect --rootdir --confcutdir --basetemp --junitxml "
    "--junit-xml --junit-prefix --maxfail --tb --durations --durations-min --timeout --dist --numprocesses "
    "--override-ini --import-mode --log-level --log-cli-level --log-file --cov --cov-report --cov-config --reruns "
    "--reruns-delay --color --capture --html --shard-id --num-shards --splits --group --durations-path "
    "--splitting-algorithm".split()
)
_OPTIONS_WITH_NO_VALUE = frozenset(
    "--pyargs --verbose --quiet --exitfirst --showlocals --strict --strict-config --strict-markers --disable-warnings "
    "--doctest-modules --last-failed --lf --failed-first --ff --no-header --no-cov --cov-append --cov-branch".split()
)
_VARIABLE_PREFIX = re.compile(r"\$+\{\w+\}(?=(pytest|python3?|coverage)$)")
_SHARDING_OPTIONS = ("--shard-id", "--splits")  # Those of pytest-shard and of pytest-split.
_SHORT_FILTER = re.compile(r"-[vsxq]*[km]")  # -k or -m, perhaps after other letters, as in -vk.
_LIKE_A_TEST_PATH = re.compile(r"\.py($|::)|(^|/)tests?(/[^.]*)?$|/$")

_FLAG_VALUE = r"""(?:=|\s+)(?:"[^"]*"|\$+\(\([^()]*\)\)|\$+\([^()]*\)|[^\s;&|])+"""
_FOREIGN_FLAGS = re.compile(
    rf"\s+--(?:shard-id|num-shards|splits|group|splitting-algorithm|durations-path){_FLAG_VALUE}"
)


class Pytest:
    name = "pytest"
    precedence = 10
    output_reader = PytestOutput()

    def calls_in(self, text: str) -> tuple[TestCall, ...]:
        try:
            shell_calls = [call for call in shell.calls(text) if call.words]
        except shell.ShellSyntaxError:
            return ()
        found = []
        for call in shell_calls:
            words = _program_words(call.words)
            launch = launch_in(words)
            if launch and launch.program:
                words = _program_words(launch.program)
            if posixpath.basename(words[0]) in ("pytest", "py.test"):
                # Under xargs, the targets are known only when it runs.
                is_within_reach = "xargs" not in call.words and (launch is None or launch.stays_on_this_machine)
                found.append(_read_arguments(words[1:], is_within_reach=is_within_reach))
        return tuple(found)

    def is_visible(self, folder: Folder, call: TestCall) -> bool:
        if call.by_package:
            return False
        if not call.targets:
            return any(pytest_files.test_files_under(folder.path, folder.path))
        return all(folder.locate(file_of(target)).exists() for target in call.targets)

    def selected_files(self, folder: Folder, call: TestCall) -> list[str]:
        """A filter may leave any file empty, and with no target `testpaths` may choose. Then no file is sure."""
        if call.filtered:
            return []
        return _files_under(folder, call, call.targets)

    def possible_files(self, folder: Folder, call: TestCall) -> list[str]:
        if call.by_package:
            return _files_of_packages(folder, call)
        return _files_under(folder, call, likely_targets(folder, call.targets))

    def tests_in(self, folder: Folder, call: TestCall, file: str) -> dict[str, int]:
        if call.by_package:
            folder = _import_root(folder, file)
        return pytest_files.tests_in(folder.locate(file))

    def must_stay_whole(self, path: Path) -> bool:
        """A notebook's cells, and tests that are tied by marks, run in one process and in their order."""
        return path.suffix != ".py" or pytest_files.has_tied_tests(path)

    def default_options(self, folder: Folder) -> str:
        return " ".join(pytest_files.configured(folder.path, "addopts"))

    def shares_fixtures(self, path: Path, *, across_files: bool) -> bool:
        return pytest_fixtures.shares_fixtures(path, across_files=across_files)


def _files_under(folder: Folder, call: TestCall, targets: Iterable[str]) -> list[str]:
    found = set()
    for path in map(file_of, targets):
        if folder.locate(path).is_file():
            found.add(path)
            continue
        for name in pytest_files.test_files_under(folder.locate(path), folder.path):
            file = posixpath.normpath(f"{path}/{name}")
            if not call.leaves_out(file):
                found.add(file)
    return sorted(found)


def _files_of_packages(folder: Folder, call: TestCall) -> list[str]:
    """They are named from the import root, so the names also fit an installed copy."""
    found = set()
    for target in map(file_of, call.targets):
        found.update(_files_under(_import_root(folder, target), call, [target, f"{target}.py"]))
    return sorted(found)


def _import_root(folder: Folder, path: str) -> Folder:
    package = path.partition("/")[0]
    return folder.entered("src") if folder.locate(f"src/{package}").is_dir() else folder


def _program_words(words: tuple[str, ...]) -> tuple[str, ...]:
    """The words from the real program on, also for `$PYTHON -m pytest` and `${PREFIX}pytest`."""
    words = unwrapped(words)
    if prefix := _VARIABLE_PREFIX.match(words[0]):
        return _program_words((words[0][prefix.end() :], *words[1:]))
    if "$" in words[0] and words[1:3] == ("-m", "pytest"):
        return words[2:]
    return words


def has_foreign_flags(text: str) -> bool:
    """Whether pytest-shard or pytest-split chooses the command's tests."""
    return bool(re.search(r"--(shard-id|splits)\b", text))


def without_foreign_flags(text: str) -> str:
    """The command less pytest-shard's or pytest-split's flags, where they follow the shard index."""
    if "pytest" not in text or not has_foreign_flags(text):
        return text
    if any(re.search(rf"{INDEX}(?!_COUNT)", flag) for flag in _FOREIGN_FLAGS.findall(text)):
        return _FOREIGN_FLAGS.sub("", text)
    return text


def _read_arguments(words: tuple[str, ...], *, is_within_reach: bool) -> TestCall:
    targets, options = _targets_and_options(words)
    names = [name for name, _ in options]
    ignored = [normal_target(value) for name, value in options if name in ("--ignore", "--ignore-glob")]
    is_sharded = any(name in _SHARDING_OPTIONS for name in names)
    by_package = "--pyargs" in words
    if by_package:
        targets = [_package_as_path(target) for target in targets]
    return TestCall(
        targets=tuple(targets),
        ignored=tuple(ignored),
        filtered=is_sharded or "--deselect" in names or any(map(_SHORT_FILTER.match, names)),
        by_package=by_package,
        can_be_cut=is_within_reach and not is_sharded,
        rootdir=_named_rootdir(dict(options)),
        runner=Pytest.name,
    )


def _named_rootdir(options: dict[str, str]) -> str:
    if "-c" in options and "--rootdir" not in options:
        return posixpath.dirname(options["-c"]) or "."
    return options.get("--rootdir", "")


def _targets_and_options(words: tuple[str, ...]) -> tuple[list[str], list[tuple[str, str]]]:
    targets = []
    options = []
    follows_unknown_option = False
    rest = iter(words)
    for word in rest:
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            if not equals and (name in _OPTIONS_WITH_A_VALUE or _SHORT_FILTER.fullmatch(name)):
                value = next(rest, "")
            options.append((name, value))
            follows_unknown_option = name.startswith("--") and not value and name not in _OPTIONS_WITH_NO_VALUE
            continue
        # The word after an unknown option may be its value, so it must look like a test path to count as one.
        if not follows_unknown_option or _LIKE_A_TEST_PATH.search(word):
            targets.append(normal_target(word))
        follows_unknown_option = False
    return targets, options


def _package_as_path(target: str) -> str:
    return target if "/" in target else target.replace(".", "/")


RUNNER: Runner = Pytest()
# A call whose line cannot be seen, so that it may select any test file.
ANY_PYTEST = TestCall((), can_be_cut=True, runner=Pytest.name)
