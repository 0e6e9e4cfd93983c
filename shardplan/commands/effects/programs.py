"""What well-known programs do. A program that is not here is a doubt, so a gap in these lists is safe."""

import re
from typing import Literal

from shardplan.commands.shell.programs import past_options

# "local" changes only the job's own machine, as an install or `rm` does. "copies" both reads and writes files.
Kind = Literal["test", "shell state", "harmless", "local", "reads", "writes", "copies"]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RUNNERS = _names(
    "pytest py.test unittest nose2 nosetests ctest jest vitest mocha ava rspec cucumber phpunit bats gotestsum behave "
    "ginkgo"
)
SHELLS = _names("bash sh dash zsh")
# Checked-in wrappers that stand for the tool itself.
TOOL_WRAPPERS = {"gradlew": "gradle", "mvnw": "mvn"}

_SHELL_STATE = _names(
    "export unset cd pushd popd set shopt ulimit umask declare typeset readonly local let (( read mapfile readarray "
    "shift getopts deactivate module nvm hash"
)
_HARMLESS = _names(
    "echo printf true false : exit return break continue sleep wait pwd env printenv date whoami id hostname uname "
    "which type df free nproc lscpu ps seq basename dirname realpath readlink expr mktemp nvidia-smi amd-smi rocm-smi "
    "rocminfo xpu-smi hl-smi torch.utils.collect_env kill pkill"
)
_CONDITIONS = _names("test [ [[")
_FILE_TEST = re.compile(r"-[defhLrswx]|-[no]t")
_READERS = _names("cat ls du head tail grep egrep sed awk sort uniq wc cut tr jq diff cmp sha256sum find")
_LOCAL = _names("rm rmdir mkdir chmod chown venv virtualenv ensurepip ldconfig")
_WRITERS = _names("touch ln gcc g++ cc c++ nvcc")
_COPIERS = _names("cp mv tar unzip gzip gunzip")

_PIP = "install uninstall download config cache"
_CONDA = "install create remove update env config clean"
_NODE = "install ci add remove update uninstall config"
_SYSTEM = "install add remove purge update upgrade clean autoremove"
# The verbs with which a tool changes only the job's own machine.
_LOCAL_VERBS = {
    tool: _names(verbs)
    for tools, verbs in {
        "pip pip3 pipx": _PIP,
        "uv poetry pipenv pdm": "install sync add remove venv lock config python cache",
        "conda mamba micromamba": _CONDA,
        "apt apt-get apk yum dnf brew": _SYSTEM,
        "npm yarn pnpm bun": _NODE,
        "bundle gem": "install update config",
        "go": "mod get install clean",
        "cargo": "fetch install update clean",
        "rustup": "install update default component toolchain target",
        "playwright": "install install-deps",
        "git": "clone fetch pull checkout submodule lfs config clean reset",
        "docker": "pull login logout rm rmi stop kill",
        "hf huggingface-cli": "download login",
        "coverage": "erase",
    }.items()
    for tool in tools.split()
}
# With one of these verbs, a tool that is otherwise known runs another program, or sends something away.
_HANDS_OVER = {
    "git": _names("foreach push"),
    "nvm": _names("exec run"),
    **dict.fromkeys(("npm", "yarn", "pnpm", "bun"), _names("version status log diff describe")),
}
_LISTING_VERBS = _names("freeze list show version info env status log rev-parse diff describe ls-files ps images")
_HARMLESS_VERBS = {
    ("shardplan", "preflight"),
    ("pip", "check"),
    ("conda", "shell.bash"),
    ("conda", "shell.posix"),
    ("micromamba", "shell"),
    *((manager, "init") for manager in ("pyenv", "rbenv", "nodenv")),
}
_BUILD_VERBS = {"go": "build", "cargo": "build", "docker": "build", "bazel": "build", "dotnet": "build"}
# Tools that test when this is their first verb.
_TEST_VERBS = {
    **dict.fromkeys(_names("go bun deno bazel bazelisk dotnet mix swift playwright hatch meson rails ng"), ("test",)),
    "react-scripts": ("test",),
    "cargo": ("test", "nextest"),
    "cypress": ("run",),
}
# Tools that take several goals in one call, any of which could publish.
_GOAL_TOOLS = _names("mvn gradle sbt")
_TEST_GOALS = _names("test verify check")
_OTHER_SAFE_GOALS = _names("clean compile")
_LISTS_OR_BUILDS_TESTS = _names("--collect-only --co --listTests --no-run --help --version")
_SENDS_DATA = re.compile(r"-[a-zA-Z]*[XTdF]|--(request|upload|data|form|json|post|method|body)")


def kind_of(name: str, arguments: tuple[str, ...], *, reads_a_pipe: bool) -> Kind | None:
    if arguments in (("--version",), ("-V",)):
        return "harmless"
    if _is_a_runners_call(name, arguments):
        return _kind_of_runner(name, arguments)
    if name == "cmake":
        return _kind_of_cmake(arguments)
    if any(word in _HANDS_OVER.get(name, ()) for word in _verbs(name, arguments)[:2]):
        return None
    if name in _SHELL_STATE:
        return "shell state"
    if name in _HARMLESS:
        return "harmless"
    if name in _CONDITIONS:
        return "reads" if any(map(_FILE_TEST.fullmatch, arguments)) else "harmless"
    if name in _READERS:
        return _kind_of_reader(name, arguments, reads_a_pipe)
    if name in _LOCAL:
        return "local"
    if name in _WRITERS:
        return "writes"
    if name in _COPIERS:
        return "copies"
    if name in ("curl", "wget"):
        return _kind_of_download(name, arguments)
    return _kind_by_verb(name, _verbs(name, arguments), arguments)


def _verbs(name: str, arguments: tuple[str, ...]) -> tuple[str, ...]:
    words = past_options(arguments, {"-C", "-c"})
    if words and words[0].startswith("+"):
        return words[1:]  # It is a Rust toolchain.
    return words


def _is_a_runners_call(name: str, arguments: tuple[str, ...]) -> bool:
    if name in RUNNERS or (name == "node" and "--test" in arguments):
        return True
    if name in _GOAL_TOOLS:
        goals = {word.rpartition(":")[2] for word in arguments if not word.startswith("-")}
        return bool(goals & _TEST_GOALS) and goals <= _TEST_GOALS | _OTHER_SAFE_GOALS
    return name in _TEST_VERBS and any(verb in _TEST_VERBS[name] for verb in _verbs(name, arguments)[:1])


def _kind_of_runner(name: str, arguments: tuple[str, ...]) -> Kind:
    only_builds = "--no-run" in arguments or (name == "go" and "-c" in arguments) or "archive" in arguments[:2]
    if only_builds:
        return "writes"
    return "harmless" if _LISTS_OR_BUILDS_TESTS.intersection(arguments) else "test"


def _kind_of_cmake(arguments: tuple[str, ...]) -> Kind | None:
    """A named target, a script (-P) or a command (-E) may do anything."""
    if "-P" in arguments or "-E" in arguments or "--workflow" in arguments:
        return None
    for at, word in enumerate(arguments):
        if word == "-t" or word.startswith("--target") or word == "--":
            targets = {*word.split("=")[1:], *(name for name in arguments[at + 1 :] if name[:1].isalpha())}
            if targets == {"test"}:
                return "test"
            return "writes" if targets <= {"all", "install", "clean"} else None
    return "writes"


def _kind_of_reader(name: str, arguments: tuple[str, ...], reads_a_pipe: bool) -> Kind | None:
    if name == "awk" and any("system(" in word for word in arguments):
        return None
    if name == "sed" and any(word.startswith(("-i", "--in-place")) for word in arguments):
        return "copies"
    if name == "find" and "-delete" in arguments:
        return "local"
    if reads_a_pipe or (name == "ls" and all(word.startswith("-") for word in arguments)):
        return "harmless"
    return "reads"


def _kind_of_download(name: str, arguments: tuple[str, ...]) -> Kind | None:
    """A request that saves nothing may be made for its effect on the server."""
    if any(map(_SENDS_DATA.match, arguments)) or "/dev/null" in arguments:
        return None
    saves = name == "wget" or any(re.fullmatch(r"-\w*[oO]|--output", word) for word in arguments)
    return "writes" if saves else None


def _kind_by_verb(name: str, verbs: tuple[str, ...], arguments: tuple[str, ...]) -> Kind | None:
    if name == "uv" and verbs[:1] in (("pip",), ("tool",)):
        return _kind_by_verb("pip", verbs[1:], arguments)
    if name == "buildkite-agent":
        return _kind_of_agent_call(verbs[:2])
    verb = verbs[0] if verbs else ""
    if name in ("conda", "mamba", "micromamba") and verb in ("activate", "deactivate"):
        return "shell state"
    if name == "ssh-agent" or (name, verb) in _HARMLESS_VERBS:
        return "harmless"
    if verb in _LOCAL_VERBS.get(name, ()) or (name == "yarn" and not verb):
        return "local"
    if name in _LOCAL_VERBS and verb in _LISTING_VERBS:
        return "harmless"
    if verb == _BUILD_VERBS.get(name) and not any("push" in word for word in arguments):
        return "writes"
    return None


def _kind_of_agent_call(verbs: tuple[str, ...]) -> Kind | None:
    if verbs == ("artifact", "download"):
        return "writes"
    return "harmless" if verbs[1:] in (("get",), ("exists",)) else None
