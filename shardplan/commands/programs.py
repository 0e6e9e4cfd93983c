"""What well-known programs, and plain pieces of Python, do. Any other is a doubt, so a gap in these lists is safe."""

import ast
import re
from typing import Literal

from shardplan.commands.scope import Scope
from shardplan.commands.texts import parse_python
from shardplan.commands.wrappers import past_options

# "local" changes only the job's own machine, as an install or `rm` does. "copies" both reads and writes files.
Kind = Literal["test", "shell state", "harmless", "local", "reads", "writes", "copies"]

RUNNERS = frozenset(
    "pytest py.test unittest nose2 nosetests ctest jest vitest mocha ava rspec cucumber phpunit bats gotestsum behave "
    "ginkgo".split()
)
_PROGRAMS: dict[Kind, str] = {
    "shell state": (
        "export unset cd pushd popd set shopt ulimit umask declare typeset readonly local let (( read mapfile "
        "readarray shift getopts deactivate module nvm hash"
    ),
    "harmless": (
        "echo printf true false : exit return break continue sleep wait pwd env printenv date whoami id hostname uname "
        "which type df free nproc lscpu ps seq basename dirname realpath readlink expr mktemp nvidia-smi amd-smi "
        "rocm-smi rocminfo xpu-smi hl-smi torch.utils.collect_env kill pkill ssh-agent getent lsb_release"
    ),
    "reads": "cat ls du head tail grep egrep sed awk sort uniq wc cut tr jq diff cmp md5sum sha1sum sha256sum find",
    "local": "rm rmdir mkdir chmod chown venv virtualenv ensurepip ldconfig",
    "writes": "touch ln gcc g++ cc c++ nvcc",
    "copies": "cp mv tar unzip gzip gunzip",
}
# The verbs with which some tools change only the job's own machine.
_LOCAL_VERBS = {
    "pip pip3 pipx": "install uninstall download config cache",
    "uv poetry pipenv pdm": "install sync add remove venv lock config python cache",
    "conda mamba micromamba": "install create remove update env config clean",
    "apt apt-get apk yum dnf brew": "install add remove purge update upgrade clean autoremove",
    "npm yarn pnpm bun": "install ci add remove update uninstall config",
    "bundle gem": "install update config",
    "go": "mod get install clean",
    "cargo": "fetch install update clean",
    "rustup": "install update default component toolchain target",
    "playwright": "install install-deps",
    "git": "clone fetch pull checkout submodule lfs config clean reset",
    "docker": "pull login logout rm rmi stop kill",
    "hf huggingface-cli": "download login",
    "coverage": "erase",
}
_LISTING_VERBS = "freeze list show version info env status log rev-parse diff describe ls-files ps images"
# What tools do, by their first verb. A later line outranks an earlier one.
_VERBS: dict[Kind, dict[str, str]] = {
    "harmless": {
        " ".join(_LOCAL_VERBS): _LISTING_VERBS,
        "shardplan": "preflight",
        "pip": "check",
        "conda": "shell.bash shell.posix",
        "micromamba": "shell",
        "pyenv rbenv nodenv": "init",
    },
    "local": _LOCAL_VERBS,
    "shell state": {"conda mamba micromamba": "activate deactivate"},
    "writes": {"go cargo docker bazel dotnet": "build"},
    "test": {
        "go bun deno bazel bazelisk dotnet mix swift playwright hatch meson rails ng react-scripts": "test",
        "cargo": "test nextest",
        "cypress": "run",
    },
}
# With one of these verbs, a tool that is otherwise known runs another program, or sends something away.
_UNKNOWN_VERBS = {
    "git": ("foreach", "push"),
    "nvm": ("exec", "run"),
    **dict.fromkeys(("npm", "yarn", "pnpm", "bun"), ("version", "status", "log", "diff", "describe")),
}
# These take several goals in one call, any of which could publish.
_GOAL_TOOLS = ("mvn", "gradle", "sbt")
_TEST_GOALS = {"test", "verify", "check"}
_LISTS_TESTS = {"--collect-only", "--co", "--listTests", "--help", "--version"}
_FILE_TEST = re.compile(r"-[defhLrswx]|-[no]t")
_SENDS_DATA = re.compile(r"-[a-zA-Z]*[XTdF]|--(request|upload|data|form|json|post|method|body)")

_STARTS_TESTS = ("pytest.main", "unittest.main")
# The functions that a probe such as `print(torch.cuda.get_device_name())` may call.
_ONLY_LOOKS = re.compile(
    r"(.*\.)?(print|len|str|int|repr|format|join|exit|find_spec|version|(device|cpu)_count|(is|has|current)_\w+"
    r"|get(env|_\w+)?)"
)
_PLAIN_STATEMENTS = (ast.Import, ast.ImportFrom, ast.Expr, ast.Assert, ast.Assign, ast.If, ast.Pass)


def _kinds_by_words() -> dict[str, Kind]:
    """Each key is a program, or a tool and its verb."""
    kinds: dict[str, Kind] = {"yarn ": "local"}  # With no verb, it installs.
    for kind, names in _PROGRAMS.items():
        kinds |= dict.fromkeys(names.split(), kind)
    for kind, verbs_of in _VERBS.items():
        for tools, verbs in verbs_of.items():
            for tool in tools.split():
                kinds |= {f"{tool} {verb}": kind for verb in verbs.split()}
    return kinds


_KINDS = _kinds_by_words()


def kind_of(name: str, arguments: tuple[str, ...], *, reads_a_pipe: bool = False) -> Kind | None:
    if arguments in (("--version",), ("-V",)):
        return "harmless"

    verbs = past_options(arguments, {"-C", "-c"})
    if verbs and verbs[0].startswith("+"):
        verbs = verbs[1:]  # It is a Rust toolchain.
    if name == "uv" and verbs[:1] in (("pip",), ("tool",)):
        name, verbs = "pip", verbs[1:]
    verb = verbs[0] if verbs else ""
    kind = _KINDS.get(name) or _KINDS.get(f"{name} {verb}")

    if kind == "test" or _is_a_runner(name, arguments):
        return _kind_of_runner(name, arguments)
    if any(word in _UNKNOWN_VERBS.get(name, ()) for word in verbs[:2]):
        return None
    if kind == "reads":
        return _kind_of_reader(name, arguments, reads_a_pipe)
    if kind == "writes" and name not in _KINDS and any("push" in word for word in arguments):
        return None
    if name in ("test", "[", "[["):
        return "reads" if any(map(_FILE_TEST.fullmatch, arguments)) else "harmless"
    if name == "cmake":
        return _kind_of_cmake(arguments)
    if name in ("curl", "wget"):
        return _kind_of_download(name, arguments)
    if name == "buildkite-agent" and verbs[:2] == ("artifact", "download"):
        return "writes"
    if name == "buildkite-agent" and verbs[1:2] in (("get",), ("exists",)):
        return "harmless"
    return kind


def _is_a_runner(name: str, arguments: tuple[str, ...]) -> bool:
    if name in _GOAL_TOOLS:
        goals = {word.rpartition(":")[2] for word in arguments if not word.startswith("-")}
        return bool(goals & _TEST_GOALS) and goals <= {*_TEST_GOALS, "clean", "compile"}
    return name in RUNNERS or (name == "node" and "--test" in arguments)


def _kind_of_runner(name: str, arguments: tuple[str, ...]) -> Kind:
    builds_go_tests = name == "go" and "-c" in arguments
    if builds_go_tests or "--no-run" in arguments or "archive" in arguments[:2]:
        return "writes"
    return "harmless" if _LISTS_TESTS.intersection(arguments) else "test"


def _kind_of_cmake(arguments: tuple[str, ...]) -> Kind | None:
    """A named target, a script (-P) or a command (-E) may do anything."""
    if "-P" in arguments or "-E" in arguments or "--workflow" in arguments:
        return None
    for at, word in enumerate(arguments):
        if word in ("-t", "--") or word.startswith("--target"):
            targets = {name for name in arguments[at + 1 :] if name[:1].isalpha()}
            targets.update(word.split("=")[1:])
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


def kind_of_python(code: str, scope: Scope) -> Kind | None:
    """It runs tests, it only looks at its surroundings, or that cannot be told."""
    module = parse_python(code)
    if module is None:
        return None
    nodes = list(ast.walk(module))
    calls = {node: _dotted_name(node.func) for node in nodes if isinstance(node, ast.Call)}
    names = calls.values()

    if start := next((call for call in calls if calls[call] in _STARTS_TESTS), None):
        if any(name.startswith(("subprocess.", "os.system", "os.exec")) for name in names):
            return None
        later = {calls[call] for call in calls if call.lineno > (start.end_lineno or start.lineno)}
        later -= {*_STARTS_TESTS, "main", "SystemExit"}
        return "test" if all(map(_ONLY_LOOKS.fullmatch, later)) else None

    for node in nodes:
        if isinstance(node, ast.stmt) and not isinstance(node, _PLAIN_STATEMENTS):
            return None
        if isinstance(node, ast.Import | ast.ImportFrom) and _imports_a_script(node, scope):
            return None
    if any(name.startswith(("requests.", "httpx.")) for name in names):
        return None
    return "harmless" if all(map(_ONLY_LOOKS.fullmatch, names)) else None


def _dotted_name(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    parts.append(node.id if isinstance(node, ast.Name) else "")
    return ".".join(reversed(parts))


def _imports_a_script(node: ast.Import | ast.ImportFrom, scope: Scope) -> bool:
    """Importing a module runs it. A package is taken to be a library, but a test or a lone file may do anything."""
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module:
        names.append(node.module)
    for name in names:
        lone_file = scope.locate(f"{name}.py")
        if (lone_file and lone_file.is_file()) or ("test" in name and name != "pytest"):
            return True
    return False
