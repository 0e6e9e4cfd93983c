"""What a pytest command line selects."""

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from shardplan import shell
from shardplan.model.variables import INDEX
from shardplan.shell.programs import unwrapped

_WITH_VALUE = frozenset(
    "-k -m -p -c -o -n -W -r --ignore --ignore-glob --deselect --rootdir --confcutdir --basetemp --junitxml "
    "--junit-xml --junit-prefix --maxfail --tb --durations --durations-min --timeout --dist --numprocesses "
    "--override-ini --import-mode --log-level --log-cli-level --log-file --cov --cov-report --cov-config --reruns "
    "--reruns-delay --color --capture --html --shard-id --num-shards --splits --group --durations-path "
    "--splitting-algorithm".split()
)
_VALUE = r"""(?:=|\s+)(?:"[^"]*"|\$+\(\([^()]*\)\)|\$+\([^()]*\)|[^\s;&|])+"""
_FOREIGN_FLAGS = re.compile(rf"\s+--(?:shard-id|num-shards|splits|group|splitting-algorithm|durations-path){_VALUE}")
_OWN_FLAGS = re.compile(r" -p shardplan_pytest --shardplan=(\S+)$")


@dataclass(frozen=True)
class TestCall:
    targets: tuple[str, ...]  # paths and ids, as the command spells them
    ignored: tuple[str, ...]
    filtered: bool  # -k, -m or --deselect leave tests out
    by_package: bool  # --pyargs: the targets are not in the checkout
    takes_flags_at_end: bool

    def leaves_out(self, path: str) -> bool:
        return any(path == p or path.startswith(p + "/") or fnmatchcase(path, p) for p in self.ignored)


@lru_cache(maxsize=4096)
def calls_in(text: str) -> tuple[TestCall, ...]:
    try:
        calls = [(call.words, unwrapped(call.words)) for call in shell.calls(text) if call.words]
        alone = all(token.kind == "word" for token in shell.tokens(text))
    except shell.ShellSyntaxError:
        return ()
    return tuple(
        _read_arguments(words[1:], alone and "xargs" not in written and "--" not in words)
        for written, words in calls
        if posixpath.basename(words[0]) in ("pytest", "py.test")
    )


def without_own_flags(text: str) -> tuple[str, str | None]:
    """The command as its author wrote it, and the plan that we pointed it at."""
    flags = _OWN_FLAGS.search(text)
    return (text[: flags.start()], flags[1]) if flags else (text, None)


def own_flags(reference: str) -> str:
    return f" -p shardplan_pytest --shardplan={reference}"


def without_foreign_flags(text: str) -> str:
    """The command less pytest-shard's or pytest-split's flags, where they follow the shard index."""
    by_index = "pytest" in text and any(re.search(rf"{INDEX}(?!_COUNT)", flag) for flag in _FOREIGN_FLAGS.findall(text))
    return _FOREIGN_FLAGS.sub("", text) if by_index and re.search(r"--(shard-id|splits)\b", text) else text


def normal_target(word: str) -> str:
    path, separator, inside = word.partition("::")
    return posixpath.normpath(path) + separator + inside


def _read_arguments(words: tuple[str, ...], takes_flags_at_end: bool) -> TestCall:
    targets: list[str] = []
    ignored: list[str] = []
    filtered = False
    rest = iter(words)
    may_be_a_value = False
    for word in rest:
        if word.startswith("-"):
            option, equals, value = word.partition("=")
            if not equals and (option in _WITH_VALUE or re.fullmatch(r"-[vsxq]+[km]", option)):
                value = next(rest, "")
            if option in ("--ignore", "--ignore-glob"):
                ignored.append(normal_target(value))
            takes_flags_at_end &= option not in ("--shard-id", "--splits")
            filtered |= option in ("--deselect", "--shard-id", "--splits") or bool(re.match(r"-[vsxq]*[km]", option))
            may_be_a_value = option.startswith("--") and not value and option != "--pyargs"
            continue
        # After an option that we do not know, only what looks like a test path is one.
        if not may_be_a_value or re.search(r"\.py($|::)|(^|/)tests?(/[^.]*)?$|/$", word):
            targets.append(normal_target(word))
        may_be_a_value = False
    by_package = "--pyargs" in words
    if by_package:
        targets = [target if "/" in target else target.replace(".", "/") for target in targets]
    return TestCall(tuple(targets), tuple(ignored), filtered, by_package, takes_flags_at_end)
