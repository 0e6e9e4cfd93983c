"""Tells tests, which go to one shard, from set-up, which runs on all. In doubt it says so."""

import re
from dataclasses import dataclass
from posixpath import basename
from typing import Literal

from shardplan import shell
from shardplan.model.command import Role
from shardplan.shell.programs import past_options, unwrapped

_Effect = Literal["test", "shell state", "install", "harmless", "reads files", "unknown"]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RUNNERS = _names(
    "pytest py.test unittest nose2 nosetests tox nox torchrun torch.distributed.run torch.distributed.launch "
    "deepspeed mpirun mpiexec horovodrun ctest jest vitest mocha rspec cucumber phpunit bats gotestsum behave"
)
_BUILD_TOOLS = _names(
    "go cargo npm yarn pnpm bun deno make just rake rails mvn mvnw gradle gradlew bazel bazelisk dotnet mix swift "
    "sbt playwright hatch meson"
)
_TEST_VERB = re.compile(r"(nextest|verify|spec|(\w+[-_:])?tests?([-_:][\w:-]+)?)")
_PACKAGE_TOOLS = _names(
    "pip pip3 pipx uv poetry pipenv pdm conda mamba micromamba apt apt-get apk yum dnf brew npm yarn pnpm bundle gem "
    "go cargo rustup playwright git docker hf huggingface-cli"
)
_INSTALL_VERBS = _names(
    "install uninstall sync add remove update upgrade ci venv create download fetch mod pull clone checkout "
    "submodule lfs config login"
)
_LISTING_VERBS = _names("freeze list show check version --version -V info env status log rev-parse ps images")
_SHELL_STATE = _names(
    "export unset cd pushd popd source . set shopt ulimit umask alias trap eval exec declare readonly local "
    "deactivate module nvm"
)
_INSTALLERS = _names("venv virtualenv ensurepip wget ldconfig")
_HARMLESS = _names(
    "echo printf true false : exit test [ [[ sleep wait pwd env printenv date whoami id hostname uname which type "
    "df du free nproc lscpu ls mkdir rm touch chmod chown ln nvidia-smi amd-smi rocm-smi rocminfo xpu-smi hl-smi "
    "nvcc torch.utils.collect_env pkill"
)
_FILE_READERS = _names("cat cp mv tar unzip gzip find head tail grep sed awk sort uniq wc cut tr tee jq")
_SHELLS = _names("bash sh dash zsh")
_SETUP_SCRIPT = re.compile(r"(check|install|setup|prepare|download|bootstrap)([-_].*|\.sh)")
_PREPARES = re.compile(r"(^|[-_:])(setup|prepare|build|generate|start|launch|seed|migrate)($|[-_:.])")
_TEST_WORD = re.compile(r"(^|[-_./])((py|unit)?tests?|e2e)($|[-_./])")


@dataclass(frozen=True)
class Verdict:
    role: Role
    why: str = ""
    changes_shell: bool = False


def classify(text: str, *, after_a_test: bool = False) -> Verdict:
    """`after_a_test`: a test precedes it in the step, so a file that it reads may be that test's output."""
    calls = shell.calls(text)
    effects = [_effect(call, 0) for call in calls]
    changes_shell = any(e == "shell state" and not c.in_subshell for c, e in zip(calls, effects, strict=True))
    if "test" in effects:
        if shell.ends_in_background(text) and scripts_run(text):
            return Verdict("unclear", "runs in the background, so it could be a test or a server", changes_shell)
        if changes_shell:
            return Verdict("unclear", "is a test that also changes the shell's state", True)
        if "install" in effects:
            return Verdict("unclear", "is a test that also installs something, which later tests may need")
        return Verdict("test")
    if "unknown" in effects:
        return Verdict("unclear", "could be a test or set-up", changes_shell)
    if after_a_test and "reads files" in effects:
        return Verdict("unclear", "may read what an earlier test wrote", changes_shell)
    return Verdict("setup", changes_shell=changes_shell)


def scripts_run(text: str) -> list[str]:
    """The paths of the shell or Python scripts that a command starts."""
    return [script for call in shell.calls(text) if call.words and (script := _script(unwrapped(call.words)))]


def _effect(call: shell.Call, depth: int) -> _Effect:
    if any(_substitutes_a_test(word) for word in (*call.assignments, *call.words)):
        return "unknown"
    if not call.words:
        return "shell state"
    words = unwrapped(call.words)
    name, arguments = basename(words[0]), words[1:]
    if name in _SHELL_STATE:
        runs_more = name in ("source", ".", "eval", "exec") and any(map(_looks_like_test, arguments[:1]))
        return "unknown" if runs_more else "shell state"
    if name in ("conda", "mamba", "micromamba") and arguments[:1] in (("activate",), ("deactivate",)):
        return "shell state"
    if arguments in (("--version",), ("-V",)) or (name == "command" and arguments[:1] == ("-v",)):
        return "harmless"
    if name == "command" and arguments and depth < shell.MAX_NESTING:
        return _effect(shell.Call((), arguments, call.in_subshell, call.piped_into), depth + 1)
    if name in _RUNNERS or (name, *arguments[:1]) in (("accelerate", "launch"), ("cypress", "run")):
        return "test"
    if name in _SHELLS and len(arguments) > 1 and re.fullmatch(r"-\w*c", arguments[0]):
        return _effect_of_inline_script(arguments[1], depth)
    if name == "python" and arguments[:1] == ("-c",):
        return (
            "unknown" if re.search(r"pytest\.main|unittest|\.test\(|\btest_\w+\(", " ".join(arguments)) else "harmless"
        )
    return _effect_of_tool(name, arguments, call.piped_into) or _effect_of_script(_script(words), arguments)


def _effect_of_tool(name: str, arguments: tuple[str, ...], piped_into: bool) -> _Effect | None:
    verbs = [word for word in arguments if not word.startswith("-") and "=" not in word]
    verb = next((word for word in verbs if word not in ("run", "pip", "tool")), "")
    if name in _PACKAGE_TOOLS and verb in _INSTALL_VERBS and "run" not in verbs[:1]:
        return "install"
    if name in _PACKAGE_TOOLS and verb in _LISTING_VERBS and "run" not in verbs[:1]:
        return "harmless"
    if name in _BUILD_TOOLS and any(
        _TEST_VERB.fullmatch(word) for word in ([verb] if name in _PACKAGE_TOOLS else verbs)
    ):
        return "unknown" if "--no-run" in arguments or any(map(_PREPARES.search, verbs[-1:])) else "test"
    if name in _INSTALLERS or (name == "buildkite-agent" and arguments[:2] == ("artifact", "download")):
        return "install"
    if (name, *arguments[:1]) == ("shardplan", "preflight"):
        return "harmless"
    if name == "curl":
        return "install" if any(re.fullmatch(r"-\w*[oO]|--output", word) for word in arguments) else "unknown"
    if name == "find" and {"-exec", "-execdir"} & set(arguments):
        return "test" if _RUNNERS & set(arguments) else "unknown"
    if name in _FILE_READERS:
        return "harmless" if piped_into else "reads files"
    return "harmless" if name in _HARMLESS else None


def _effect_of_inline_script(script: str, depth: int) -> _Effect:
    try:
        effects = {_effect(call, depth + 1) for call in shell.calls(script)} if depth < 4 else {"unknown"}
    except shell.ShellSyntaxError:
        return "unknown"
    ranked: tuple[_Effect, ...] = ("test", "unknown", "install", "reads files")
    return next((effect for effect in ranked if effect in effects), "harmless")


def _effect_of_script(script: str | None, arguments: tuple[str, ...]) -> _Effect:
    if script is None:
        return "unknown"
    folders, name = script.split("/")[:-1], basename(script)
    in_test_folder = bool({"tests", "test", "examples"} & set(folders))
    if named := _SETUP_SCRIPT.fullmatch(name):
        # tests/check_output.py is a test by its place, while tests/install_deps.sh could be either.
        if in_test_folder:
            return "test" if named[1] == "check" else "unknown"
        return "harmless" if named[1] == "check" else "install"
    if _PREPARES.match(name) and "examples" not in folders and not name.startswith("test"):
        return "unknown"
    return "test" if in_test_folder or _TEST_WORD.search(script) or "test" in arguments[:2] else "unknown"


def _script(words: tuple[str, ...]) -> str | None:
    if basename(words[0]) in (*_SHELLS, "python", "node", "ruby", "perl"):
        return next(iter(past_options(words[1:], {"-o", "-eo", "-euo", "-euxo"})), None)
    return words[0] if "/" in words[0] or words[0].endswith((".sh", ".py")) else None


def _looks_like_test(word: str) -> bool:
    return bool(_TEST_WORD.search(basename(word))) and not re.search(r"env|setup|activate", basename(word))


def _substitutes_a_test(word: str) -> bool:
    return bool(re.search(r"(\$\(|`)\s*(python[\d.]* -m )?(pytest|torchrun)\b(?!.*--(co|version))", word))
