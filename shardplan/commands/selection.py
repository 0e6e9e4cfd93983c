"""Which tests a command selects. pytest's command line is read, and any other runner is taken to run its paths."""

import posixpath
import re
import shlex
from dataclasses import replace
from functools import lru_cache
from os.path import relpath

from shardplan.commands import checkout, shell
from shardplan.commands.wrappers import launch_in, unwrapped
from shardplan.model import (
    INDEX,
    Command,
    Folder,
    RunnerCall,
    TestCall,
    command_name,
    file_of,
    is_part_of,
    normal_target,
    with_file,
)

# A call whose line cannot be seen, so that it may select any test file.
ANY_PYTEST = TestCall((), can_be_cut=True, is_certain=False)

_PYTEST = ("pytest", "py.test")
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
_SHORT_FILTER = re.compile(r"-[vsxq]*[km]")  # -k or -m, perhaps after other letters, as in -vk.
_LIKE_A_TEST_PATH = re.compile(r"\.py($|::)|(^|/)tests?(/[^.]*)?$|/$")
# It has a slash or a suffix, and is neither an option nor a number.
_LIKE_A_PATH = re.compile(r"(?![-\d])[\w./-]*(/|\.\w+)[\w./-]*")

_FLAG_VALUE = r"""(?:=|\s+)(?:"[^"]*"|\$+\(\([^()]*\)\)|\$+\([^()]*\)|[^\s;&|])+"""
_FOREIGN_FLAGS = re.compile(
    rf"\s+--(?:shard-id|num-shards|splits|group|splitting-algorithm|durations-path){_FLAG_VALUE}"
)

# Every stage asks about the same commands. This holds those of a very large pipeline and of its history.
_COMMANDS_CACHED = 4096


@lru_cache(maxsize=_COMMANDS_CACHED)
def calls_in(text: str) -> tuple[TestCall, ...]:
    """The calls of pytest in the command's own text."""
    found = []
    for words in _words_of_calls(text):
        program = _program_words(words)
        launch = launch_in(program)
        if launch and launch.program:
            program = _program_words(launch.program)
        if posixpath.basename(program[0]) in _PYTEST:
            # Under xargs, the targets are known only when it runs.
            is_within_reach = "xargs" not in words and (launch is None or launch.stays_on_this_machine)
            found.append(_read_arguments(program[1:], is_within_reach=is_within_reach))
    return tuple(found)


@lru_cache(maxsize=_COMMANDS_CACHED)
def selections(text: str) -> tuple[TestCall, ...]:
    """What the command runs. Where it does not call pytest, that is taken to be the paths on its line."""
    if calls := calls_in(text):
        return calls
    words = [word.strip('"') for word in command_name(text).split()]
    paths = sorted(normal_target(word) for word in words if _LIKE_A_PATH.fullmatch(word))
    return (TestCall(tuple(paths), is_pytest=False),) if paths else ()


def selections_of(call: RunnerCall) -> tuple[TestCall, ...]:
    """Nothing, if the runner is not pytest. A variable before `-m`, as in `$PYTHON -m pytest`, stands for a Python."""
    words = call.words[1:] if call.words[0] == "exec" else call.words
    if "$" in words[0] and words[1:2] == ("-m",):
        words = ("python", *words[1:])
    return calls_in(shlex.join(words))


def selections_inside(command: Command) -> tuple[TestCall, ...]:
    """What the pytest sessions at any depth of a command select, with paths as seen from the command's own folder."""
    found = []
    is_conditional = False
    for call in command.effects.reached_runner_calls:
        for selection in selections_of(call):
            seen = _seen_from(command.folder, selection, call.folder)
            # A container may see the files at other paths, so its call counts only if the checkout has what it names.
            found.append(ANY_PYTEST if call.container and not checkout.is_visible(command.folder, seen) else seen)
            is_conditional |= call.is_conditional
    chooses_among_them = is_conditional and len({(call.targets, call.ignored) for call in found}) > 1
    if chooses_among_them or ANY_PYTEST in found:
        return tuple(call if call is ANY_PYTEST else replace(call, is_certain=False) for call in found)
    return tuple(found) or (ANY_PYTEST,)


def pytest_calls(command: Command) -> list[RunnerCall]:
    """At any depth, less those in a branch that the command is seen not to take."""
    return [call for call in command.effects.reached_runner_calls if selections_of(call)]


def has_pytest_inside(command: Command) -> bool:
    return bool(pytest_calls(command))


def is_selected(name: str, call: TestCall) -> bool:
    """Whether a file or id in the command's spelling is run, where targets name single tests."""
    in_its_file = [target for target in call.targets if file_of(target) == file_of(name)]
    if not in_its_file:
        return True
    return any(is_part_of(name, target) for target in in_its_file)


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


def _words_of_calls(text: str) -> list[tuple[str, ...]]:
    """The text may be from a log, or a file of any kind, so it need not be shell."""
    try:
        return [call.words for call in shell.calls(text) if call.words]
    except shell.ShellSyntaxError:
        return []


def _program_words(words: tuple[str, ...]) -> tuple[str, ...]:
    """The words from the real program on, also for `$PYTHON -m pytest` and `${PREFIX}pytest`."""
    words = unwrapped(words)
    if prefix := _VARIABLE_PREFIX.match(words[0]):
        return _program_words((words[0][prefix.end() :], *words[1:]))
    if "$" in words[0] and words[1:3] == ("-m", "pytest"):
        return words[2:]
    return words


def _read_arguments(words: tuple[str, ...], *, is_within_reach: bool) -> TestCall:
    targets = []
    ignored = []
    options = {}
    follows_unknown_option = False
    rest = iter(words)
    for word in rest:
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            if not equals and (name in _OPTIONS_WITH_A_VALUE or _SHORT_FILTER.fullmatch(name)):
                value = next(rest, "")
            options[name] = value
            if name in ("--ignore", "--ignore-glob"):
                ignored.append(normal_target(value))
            follows_unknown_option = name.startswith("--") and not value and name not in _OPTIONS_WITH_NO_VALUE
            continue

        # The word after an unknown option may be its value, so it must look like a test path to count as one.
        if not follows_unknown_option or _LIKE_A_TEST_PATH.search(word):
            targets.append(normal_target(word))
        follows_unknown_option = False

    by_package = "--pyargs" in words
    if by_package:
        targets = [target if "/" in target else target.replace(".", "/") for target in targets]
    if "-c" in options:
        options.setdefault("--rootdir", posixpath.dirname(options["-c"]) or ".")
    is_sharded = "--shard-id" in options or "--splits" in options
    return TestCall(
        targets=tuple(targets),
        ignored=tuple(ignored),
        filtered=is_sharded or "--deselect" in options or any(map(_SHORT_FILTER.match, options)),
        by_package=by_package,
        can_be_cut=is_within_reach and not is_sharded,
        rootdir=options.get("--rootdir", ""),
        config=options.get("-c", ""),
    )


def _seen_from(folder: Folder, selection: TestCall, own_folder: Folder | None) -> TestCall:
    if own_folder is None or any("$" in target or "{" in target for target in selection.targets + selection.ignored):
        return ANY_PYTEST
    if own_folder.path == folder.path or selection.by_package:
        return selection

    def respelled(name: str) -> str:
        return with_file(name, relpath(own_folder.locate(file_of(name)), folder.path))

    return replace(
        selection,
        targets=tuple(map(respelled, selection.targets or (".",))),
        ignored=tuple(map(respelled, selection.ignored)),
    )
