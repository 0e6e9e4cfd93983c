"""The runner's line of `exec`: which runner it starts, and whether the names alone would choose its files.

No message quotes a word of the line that may be a secret.
"""

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import Any

from shardplan.commands import past_options, shell, unwrapped
from shardplan.errors import InputError
from shardplan.run.names import Listing
from shardplan.run.patterns import Reading, word_for


@dataclass(frozen=True)
class _Known:
    """A JavaScript runner. Its patterns are for long options in lower case with no dashes, and for short ones."""

    reading: Reading
    one_value: str
    many_values: str = ""  # These take every word up to the next option.
    add_tests: str = ""
    verbs: tuple[str, ...] = ()
    reads_past_dashes: bool = True


_JEST = _Known(
    "regex",
    one_value=r"-[ctw]|config|env|filter|globals|global(setup|teardown)|haste|preset|resolver|rootdir|runner|seed"
    r"|changedsince|collectcoveragefrom|coverage(provider|threshold)|modulenamemapper|outputfile|prettierpath|transform"
    r"|max\w+|\w+(directory|timeout|limit)|test(env\w+|failureexitcode|namepattern|resultsprocessor|runner|sequencer)",
    many_values=r"\w+pathpatterns?|\w+ignorepatterns|\w*projects|\w*reporters|module(directories|fileextensions|paths)"
    r"|roots|setupfiles\w*|snapshotserializers|testmatch|testregex",
    add_tests=r"testpathpatterns?",
    verbs=("test",),  # Of react-scripts.
)
_RUNNERS = {
    "jest": _JEST,
    "react-scripts": _JEST,
    "vitest": _Known(
        "substring",
        one_value=r"-[crt]|api|bail|browser|changed|config\w*|diff|\w*dir|environment|exclude|inspect\w*|mode|pool"
        r"|project|reporter|retry|root|workspace|outputfile|(max|min)\w+|\w+(timeout|threshold|pattern|filter)"
        r"|\w+\.(?!(enabled|headless|all|clean|only|shuffle|concurrent)$).+",
        verbs=("run",),
        reads_past_dashes=False,
    ),
    "playwright": _Known(
        "regex",
        one_value=r"-[cgGju]|browser|config|grep\w*|maxfailures|onlychanged|output|repeateach|retries|shuffle|trace"
        r"|\w*(reporter|timeout|file)|testlist\w*|tsconfig|update\w+|workers",
        many_values="project",
        verbs=("test",),
        reads_past_dashes=False,
    ),
    "mocha": _Known(
        "path",  # It takes a name for a glob only where no file has that name.
        one_value=r"-[fgjnOrRstu]|config|exclude|extension|f?grep|file|globals?|ignore|import|jobs|loader|nodeoption"
        r"|package|reporter\w*|require|retries|slow|timeouts?|ui|watch\w+",
        add_tests="spec",
    ),
    "ava": _Known("glob", one_value=r"-[cmT]|concurrency|config|match|nodearguments|timeout", reads_past_dashes=False),
    "node": _Known(
        "glob",
        one_value=r"-[Cr]|conditions|envfile|import|\w*loader|require"
        r"|test(concurrency|coverage\w+|globalsetup|isolation|\w+pattern|reporter\w*|timeout)",
    ),
}
_GO_RUNNERS = ("go", "gotestsum")
_TAKE_EXACT_NAMES = ("--project", "--projects", "--selectProjects")
_TAKE_PATHS = {"--runTestsByPath", "--run-tests-by-path"}
_MOCHA_SPEC = re.compile(r"""^[^#/\n]*\bspec["']?\s*:""", re.MULTILINE)
_COVERAGE_ON = re.compile(r"""\bcollectCoverage["']?\s*:(?!\s*false)""")

_PACKAGE_MANAGERS = ("npm", "yarn", "pnpm")
_VERBS = ("run", "run-script", "exec", "dlx")
_HARMLESS_OPTIONS = ("--", "-s", "--silent", "-y", "--yes")  # Others may choose another package's script.
_MOST_SCRIPTS = 8  # Scripts may call one another in a circle.

_PLACEHOLDER = "{}"
_PLAIN_PATH = re.compile(r"[\w./@+-]+")
_VERSION_OR_ENDING = re.compile(r"@.*|\.[cm]?js$")
_GETS_QUOTES = re.compile(r"""[\s"#$&'()*;<>?\\`|~]""")
_BRACE_LIST = re.compile(r"\{.*(,|\.\.).*\}")


class Runner:
    def __init__(self, line: Sequence[str], read_as: Reading | None = None) -> None:
        if line.count(_PLACEHOLDER) != 1 or line[0] == _PLACEHOLDER:
            message = "the runner's line needs a program, and then one {} as a word of its own"
            hint = """Write -- go test {}, or for a shell, -- sh -c 'go test "$@"' sh {}"""
            raise InputError(message, hint=hint)
        self._before = line[: line.index(_PLACEHOLDER)]
        self._after = line[len(self._before) + 1 :]
        # A first word that is no plain path may be a whole line, with its secrets.
        self.program = line[0] if _PLAIN_PATH.fullmatch(line[0]) else "the runner"

        # The line, and then what each launcher or script on the way makes of it.
        self._calls = [tuple(line)]
        while len(self._calls) <= _MOST_SCRIPTS and (inner := _inner_call(unwrapped(self._calls[-1]))):
            self._calls.append(inner)
        program, *self._arguments = unwrapped(self._calls[-1])
        self._name = _VERSION_OR_ENDING.sub("", Path(program).name)
        is_only_node = self._name == "node" and "--test" not in self._arguments
        self._known = None if is_only_node else _RUNNERS.get(self._name)
        self.reading = read_as or self._own_reading()

    def line_with(self, words: Iterable[str]) -> list[str]:
        return [*self._before, *words, *self._after]

    def words_for(self, listing: Listing) -> Listing:
        """Spells each name for this runner. Every job looks at every name, so all refuse or none does."""
        words = {name: word_for(name, word, self.reading) for name, word in listing.items()}
        for word in words.values():
            # It would not run, and could keep the others from running.
            if word.startswith("-") and "--" not in self._before:
                raise InputError(f"the runner would read the name {word!r} as an option", hint="Put -- before {}.")
        if self._known:
            _refuse_other_tests(self._name, self._known, self._arguments)
        programs = {Path(word).name for call in self._calls for word in call}
        if programs & {"npm", "npx", "yarn"}:
            _refuse_what_a_shell_expands(words)
        return words

    def _own_reading(self) -> Reading | None:
        if self._known is None:
            return "path" if self._name in _GO_RUNNERS else None
        if _TAKE_PATHS.intersection(self._arguments):
            return "path"
        for option, value in pairwise(self._arguments):
            if option in _TAKE_EXACT_NAMES and value == _PLACEHOLDER:
                return "path"
        return self._known.reading


def _inner_call(call: tuple[str, ...]) -> tuple[str, ...]:
    """What a launcher or a package's script runs. Nothing, if the call is neither."""
    program = Path(call[0]).name
    if program in ("bunx", "cross-env"):
        return past_options(call[1:], set())
    if program == "node":
        # A script of the project's own may do anything, whatever its name.
        script = past_options(call[1:], set())
        return script if script and "node_modules/" in script[0] else ()
    if program not in _PACKAGE_MANAGERS:
        return ()
    words = list(call[1:])
    if program == "npm":
        # npm keeps each option before `--` for itself. yarn and pnpm may pass even the `--` on.
        dashes = words.index("--") if "--" in words else len(words)
        own = [word for word in words[:dashes] if word not in _HARMLESS_OPTIONS]
        if any(word.startswith("-") for word in own):
            return ()
        words = own + words[dashes + 1 :]
    words = list(dropwhile(_HARMLESS_OPTIONS.__contains__, words))
    verb = words.pop(0) if words and words[0] in _VERBS else ""
    words = list(dropwhile(_HARMLESS_OPTIONS.__contains__, words))
    if not words or words[0].startswith("-"):
        return ()
    if verb in ("exec", "dlx"):
        return tuple(words)
    return (*_script_call(words[0]), *words[1:])


def _script_call(name: str) -> tuple[str, ...]:
    """The last call of the script, which gets the arguments. With no such script, yarn and pnpm run a program."""
    try:
        return shell.calls(_in_package("scripts")[name])[-1].words
    except (ValueError, LookupError, TypeError):
        return (name,)


def _refuse_what_a_shell_expands(words: Listing) -> None:
    """npm, npx and yarn pass their arguments to a shell, and do not quote one for its brackets or braces."""
    for name, word in words.items():
        if _GETS_QUOTES.search(word):
            continue
        # A glob that matches nothing stays as it is.
        if _BRACE_LIST.search(word) or ("[" in word and set(glob.glob(word)) - {word}):  # noqa: PTH207
            hint = "Call the runner directly, as in node_modules/.bin/mocha, or rename the file."
            raise InputError(f"the shell that npm or yarn starts would expand {name!r} to other names", hint=hint)


def _refuse_other_tests(program: str, options: _Known, arguments: Sequence[str]) -> None:
    given = _read_options(program, options, arguments)
    if given.keys() & {"shard", "testshard"}:
        raise InputError(f"{program} would run only a part of each shard's names", hint="Remove its shard option.")
    reads_mocharc = program == "mocha" and "noconfig" not in given
    if reads_mocharc and _MOCHA_SPEC.search(_settings("mocha", ".mocharc.*", given.get("config"))):
        message = "mocha adds the `spec` of its configuration to the names, so every shard would run those files"
        raise InputError(message, hint="Move `spec` to --files.")
    if options is _JEST:
        _refuse_a_threshold(given)


def _read_options(program: str, options: _Known, arguments: Sequence[str]) -> dict[str, str]:
    """Each option's last value."""
    given = {}
    option = current = ""  # The last option as it is written, and its name for as long as it takes words.
    for at, word in enumerate(arguments):
        if word.startswith("-"):
            option, equals, value = word.partition("=")
            name = option.replace("-", "").lower() if option.startswith("--") else option
            given[name] = value
            # Only jest goes on with a list after `=`.
            goes_on = options is _JEST and re.fullmatch(options.many_values, name)
            current = "" if equals and not goes_on else name
            adds_tests = bool(equals and re.fullmatch(options.add_tests, name))
        else:
            takes_many = current and re.fullmatch(options.many_values, current)
            takes_it = takes_many or re.fullmatch(options.one_value, current) or (current and word in ("true", "false"))
            takes_files = current and re.fullmatch(options.add_tests, current)
            if word == _PLACEHOLDER:
                if takes_many and option in _TAKE_EXACT_NAMES and arguments[at - 1] == option:
                    return given  # Each shard has projects of its own, and any path only narrows them.
                if takes_it and not takes_files:
                    hint = "Put {} before it, or an option that takes no value in between, such as jest's --ci."
                    raise InputError(f"{program} would read the names as values of {option}", hint=hint)
                if "--" in arguments[:at] and not options.reads_past_dashes:
                    message = f"{program} ignores the names after --, so every shard would run every file"
                    raise InputError(message, hint="Remove that --. Only npm needs one.")
            elif takes_it:
                given[current] = word
            adds_tests = word not in (_PLACEHOLDER, *options.verbs) and bool(takes_files or not takes_it)
            current = current if takes_many else ""
        if adds_tests:
            message = f"argument {at + 1} of {program}, on the line or in its script, names tests for every shard"
            hint = "Name tests only in --files or --list. If it is an option's value, write --option=value."
            raise InputError(message, hint=hint)
    return given


def _refuse_a_threshold(given: dict[str, str]) -> None:
    settings = _settings("jest", "jest.config.*", given.get("config") or given.get("-c"))
    flag = given.get("coverage", given.get("collectcoverage"))
    covers = "nocoverage" not in given and (_COVERAGE_ON.search(settings) if flag is None else flag != "false")
    threshold = given.get("coveragethreshold", "coverageThreshold" in settings)
    if covers and threshold and threshold != "{}":
        hint = "Pass --coverageThreshold={}, and check the merged coverage in a later step."
        raise InputError("jest would hold its coverageThreshold against one shard's part", hint=hint)


def _settings(program: str, usual_files: str, named_file: str | None) -> str:
    """The text of the runner's configuration. It is not run, so what it takes from another file is not seen."""
    folder = _package_folder()
    paths = [folder / named_file] if named_file else folder.glob(usual_files)
    texts = [path.read_text(errors="replace") for path in paths if os.path.isfile(path)]  # noqa: PTH113
    return "\n".join([*texts, json.dumps(_in_package(program), indent=0)])


def _package_folder() -> Path:
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((folder for folder in folders if (folder / "package.json").is_file()), Path.cwd())


def _in_package(key: str) -> Any:
    """A field of the nearest package.json, or None."""
    try:
        return json.loads((_package_folder() / "package.json").read_bytes())[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
