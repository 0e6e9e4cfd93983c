"""What else a JavaScript runner is told. It may take the names for an option's values, or add tests to each shard."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardplan.errors import InputError
from shardplan.run.execution.runner_line import PLACEHOLDER


@dataclass(frozen=True)
class _Options:
    """Each is a pattern for long options in lower case with no dashes, and for short ones as they are written."""

    one_value: str
    many_values: str = ""  # These take every word up to the next option.
    add_tests: str = ""
    verbs: tuple[str, ...] = ()
    reads_past_dashes: bool = True


_JEST = _Options(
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
    "vitest": _Options(
        one_value=r"-[crt]|api|bail|browser|changed|config\w*|diff|\w*dir|environment|exclude|inspect\w*|mode|pool"
        r"|project|reporter|retry|root|workspace|outputfile|(max|min)\w+|\w+(timeout|threshold|pattern|filter)"
        r"|\w+\.(?!(enabled|headless|all|clean|only|shuffle|concurrent)$).+",
        verbs=("run",),
        reads_past_dashes=False,
    ),
    "playwright": _Options(
        one_value=r"-[cgGju]|browser|config|grep\w*|maxfailures|onlychanged|output|repeateach|retries|shuffle|trace"
        r"|\w*(reporter|timeout|file)|testlist\w*|tsconfig|update\w+|workers",
        many_values="project",
        verbs=("test",),
        reads_past_dashes=False,
    ),
    "mocha": _Options(
        one_value=r"-[fgjnOrRstu]|config|exclude|extension|f?grep|file|globals?|ignore|import|jobs|loader|nodeoption"
        r"|package|reporter\w*|require|retries|slow|timeouts?|ui|watch\w+",
        add_tests="spec",
    ),
    "ava": _Options(one_value=r"-[cmT]|concurrency|config|match|nodearguments|timeout", reads_past_dashes=False),
    "node": _Options(
        one_value=r"-[Cr]|conditions|envfile|import|\w*loader|require"
        r"|test(concurrency|coverage\w+|globalsetup|isolation|\w+pattern|reporter\w*|timeout)"
    ),
}
TAKE_EXACT_NAMES = ("--project", "--projects", "--selectProjects")
_MOCHA_SPEC = re.compile(r"""^[^#/\n]*\bspec["']?\s*:""", re.MULTILINE)
_COVERAGE_ON = re.compile(r"""\bcollectCoverage["']?\s*:(?!\s*false)""")


def refuse_other_tests(program: str, arguments: Sequence[str]) -> None:
    """Passes only a line on which the names alone choose the files. No message quotes a word that may be a secret."""
    options = _RUNNERS.get(program)
    if options is None or (program == "node" and "--test" not in arguments):
        return
    given = _read(program, options, arguments)
    if given.keys() & {"shard", "testshard"}:
        raise InputError(f"{program} would run only a part of each shard's names", hint="Remove its shard option.")
    reads_mocharc = program == "mocha" and "noconfig" not in given
    if reads_mocharc and _MOCHA_SPEC.search(_settings("mocha", ".mocharc.*", given.get("config"))):
        message = "mocha adds the `spec` of its configuration to the names, so every shard would run those files"
        raise InputError(message, hint="Move `spec` to --files.")
    if options is _JEST:
        _refuse_a_threshold(given)


def _read(program: str, options: _Options, arguments: Sequence[str]) -> dict[str, str]:
    """Each option's last value."""
    given = {}
    option = taker = ""  # The last option as it is written, and its name for as long as it takes words.
    for at, word in enumerate(arguments):
        if word.startswith("-"):
            option, equals, value = word.partition("=")
            name = option.replace("-", "").lower() if option.startswith("--") else option
            given[name] = value
            # Only jest goes on with a list after `=`.
            goes_on = options is _JEST and re.fullmatch(options.many_values, name)
            taker = "" if equals and not goes_on else name
            adds_tests = bool(equals and re.fullmatch(options.add_tests, name))
        else:
            takes_many = taker and re.fullmatch(options.many_values, taker)
            takes_it = takes_many or re.fullmatch(options.one_value, taker) or (taker and word in ("true", "false"))
            takes_files = taker and re.fullmatch(options.add_tests, taker)
            if word == PLACEHOLDER:
                if takes_many and option in TAKE_EXACT_NAMES and arguments[at - 1] == option:
                    return given  # Each shard has projects of its own, and any path only narrows them.
                if takes_it and not takes_files:
                    hint = "Put {} before it, or an option that takes no value in between, such as jest's --ci."
                    raise InputError(f"{program} would read the names as values of {option}", hint=hint)
                if "--" in arguments[:at] and not options.reads_past_dashes:
                    message = f"{program} ignores the names after --, so every shard would run every file"
                    raise InputError(message, hint="Remove that --. Only npm needs one.")
            elif takes_it:
                given[taker] = word
            adds_tests = word not in (PLACEHOLDER, *options.verbs) and bool(takes_files or not takes_it)
            taker = taker if takes_many else ""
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
    return "\n".join([*texts, json.dumps(in_package(program), indent=0)])


def _package_folder() -> Path:
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((folder for folder in folders if (folder / "package.json").is_file()), Path.cwd())


def in_package(key: str) -> Any:
    """A field of the nearest package.json, or None."""
    try:
        return json.loads((_package_folder() / "package.json").read_bytes())[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
