"""Finds the program behind another.

A wrapper, such as `timeout`, `uv run` or `python -m`, starts it once. A launcher, such as mpirun or torchrun, starts it
several times, as ranks that work in step.
"""

import re
from posixpath import basename
from typing import NamedTuple

from shardplan.model import Effects

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_ENDS_IN_MODULE_OPTION = re.compile(r"-[bBdEIOPqsSuv]+m")
_OPTION_OR_ASSIGNMENT = re.compile(r"-|\w+=")
_ONE_VARIABLE = re.compile(r"\$+(\w+|\{[^{}]*\})")
# Each wrapper, with its options that take a value.
_WRAPPERS: dict[tuple[str, ...], set[str]] = {
    ("env",): {"-u", "-C"},
    ("time",): {"-f", "-o"},
    ("timeout",): {"-s", "-k", "--signal", "--kill-after"},
    ("nice",): {"-n"},
    ("nohup",): set(),
    ("sudo",): {"-u", "-g"},
    ("stdbuf",): set(),
    ("numactl",): {"-C", "-N", "-m", "-i", "-p"},
    ("xvfb-run",): {"-s", "-n"},
    ("xargs",): {"-n", "-I", "-P", "-L", "-d"},
    ("uv", "run"): {"--with", "--extra", "--group", "--python", "-p", "--project", "--directory", "--package"},
    ("uvx",): {"--with", "--from", "--python"},
    ("poetry", "run"): set(),
    ("pipenv", "run"): set(),
    ("pdm", "run"): set(),
    ("hatch", "run"): set(),
    ("pixi", "run"): {"-e", "--environment"},
    ("conda", "run"): {"-n", "-p", "--name", "--prefix"},
    ("micromamba", "run"): {"-n", "-p", "--name", "--prefix"},
    ("coverage", "run"): {"--source", "--rcfile", "--data-file", "--omit", "--include"},
    ("mpi4py",): {"-rc"},
    ("bundle", "exec"): set(),
    ("npx",): {"-p"},
    ("pnpm", "exec"): set(),
}

_CONTAINER_OPTION_WITH_A_VALUE = re.compile(r"-[evwupl]|--(env|env-file|volume|mount|workdir|user|name|network|label)")
_STARTS_IN_A_CONTAINER = re.compile(
    r"pytest|py\.test|python[\d.]*|(ba|da)?sh|make|tox|nox|uv|poetry|pdm|pipenv|hatch|coverage|torchrun|[\w.-]+\.sh"
)

_LAUNCHER = re.compile(
    r"(mpirun|mpiexec)(\.\w+)?|orterun|prterun|srun|torchrun|torch\.distributed\.(run|launch)|deepspeed|horovodrun"
)
# Each of these is matched against the launcher's own options, joined by blanks and with a blank at each end.
_WHY_NOT_CUT = {
    "may start ranks on other machines, which the runtime does not reach": re.compile(
        r" (-H|-w|--?(hosts?|(default-)?hostfile|machinefile|rankfile|nodelist))[ =]"
        r"| (-N(?=\d)|--(nnodes|nodes|num[-_]nodes|num[-_]machines)[ =])(?!1 |1:1 )"
    ),
    "sets its ranks' PYTHONPATH or PYTEST_PLUGINS, or drops the job's, which bring the runtime": re.compile(
        r"(PYTHONPATH|PYTEST_PLUGINS)=| -g?env (PYTHONPATH|PYTEST_PLUGINS) | -g?env(none|list) | --export[ =](?!ALL)"
    ),
    "starts its ranks in another folder": re.compile(r" --?(g?wdir|wd|chdir)[ =]"),
}
_PROGRAMS = ("pytest", "py.test", "python", "bash", "sh")  # These are never an option's value.
_TAKE_TWO_VALUES = ("-mca", "--mca", "--gmca", "--prtemca", "--pmixmca", "-env", "-genv")


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(basename(word)))


def unwrapped(words: tuple[str, ...]) -> tuple[str, ...]:
    """The words from the real program on. `python script.py` and `python -c` stay as they are.

    A wrapper that names no program, as in `xargs python -m`, is the program itself.
    """
    while words:
        name = basename(words[0])
        if is_python(name):
            own = ["-m" if _ENDS_IN_MODULE_OPTION.fullmatch(word) else word for word in words[1:2]]
            arguments = past_options((*own, *words[2:]), {"-W", "-X"}, stop_at=("-m", "-c"))
            wrapped = _module_call(arguments)
            if not wrapped:
                return ("python", *arguments)
        else:
            wrapped = _wrapped_call(name, words[1:])
            if not wrapped:
                return words
        words = wrapped
    return words


def wrapper_words(words: tuple[str, ...]) -> tuple[str, ...]:
    """The words before the real program."""
    return words[: len(words) - len(unwrapped(words))]


def past_options(words: tuple[str, ...], with_value: set[str], stop_at: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The words from the first that is neither an option, an option's value nor an assignment."""
    at = 0
    while at < len(words):
        word = words[at]
        if word.startswith(stop_at) or not _OPTION_OR_ASSIGNMENT.match(word):
            break
        at += 2 if word in with_value else 1
    return words[at:]


def _module_call(arguments: tuple[str, ...]) -> tuple[str, ...]:
    """The module and its arguments, for `-m module` and `-mmodule`."""
    if not arguments or not arguments[0].startswith("-m"):
        return ()
    if arguments[0] == "-m":
        return arguments[1:]
    return (arguments[0].removeprefix("-m"), *arguments[1:])


def _wrapped_call(name: str, arguments: tuple[str, ...]) -> tuple[str, ...]:
    """What a wrapper runs. Nothing, if the program is no wrapper."""
    if (name,) in _WRAPPERS:
        wrapped = past_options(arguments, _WRAPPERS[(name,)])
        if name == "timeout":
            return wrapped[1:]  # The duration comes first.
        return wrapped
    with_verb = (name, *arguments[:1])
    if with_verb in _WRAPPERS:
        wrapped = past_options(arguments[1:], _WRAPPERS[with_verb])
        # A variable before the program holds options, as in `uv run $FLAGS pytest`.
        if wrapped[1:2] in (("pytest",), ("python",)) and _ONE_VARIABLE.fullmatch(wrapped[0]):
            return wrapped[1:]
        return wrapped
    return ()


def container_call(words: tuple[str, ...]) -> tuple[str, ...]:
    """What `docker run` or `docker exec`, or their like in compose, has the container run. Empty if that is not seen.

    A variable may stand for any number of options, so the command is taken to start at the first well-known program.
    """
    if basename(words[0]) not in ("docker", "docker-compose"):
        return ()
    verbs = [at for at, word in enumerate(words) if word in ("run", "exec")]
    has_its_image = False
    for at in range(verbs[0] + 1, len(words)) if verbs else ():
        word = words[at]
        if word.startswith("--entrypoint"):
            return ()
        if word.startswith("-") or _CONTAINER_OPTION_WITH_A_VALUE.fullmatch(words[at - 1]):
            continue
        if has_its_image and (_STARTS_IN_A_CONTAINER.fullmatch(basename(word)) or word.startswith("./")):
            return words[at:]
        has_its_image = True
    return ()


class Launch(NamedTuple):
    launcher: str
    options: tuple[str, ...]
    program: tuple[str, ...]  # What the ranks run, less its wrappers. It is empty if that cannot be told.

    @property
    def why_not_cut(self) -> str:
        """It completes a sentence about the command, and is empty if nothing is seen to be in the way."""
        if ":" in self.program:
            return "gives its ranks different commands, which would not be cut alike"
        options = f" {' '.join(self.options)} "
        if self.launcher == "srun":
            options = options.replace(" -N ", " --nodes ")
        return next((why for why, pattern in _WHY_NOT_CUT.items() if pattern.search(options)), "")

    @property
    def stays_on_this_machine(self) -> bool:
        """Slurm chooses the machine, so only its user can tell."""
        return self.launcher != "srun" and not self.why_not_cut


def is_launcher(words: tuple[str, ...]) -> bool:
    name = basename(words[0])
    if name == "accelerate":
        return words[1:2] == ("launch",)
    return bool(_LAUNCHER.fullmatch(name))


def launches_in(effects: Effects) -> list[Launch]:
    """Also those that start a script, which may run pytest in turn."""
    launches = (launch_in(("env", *words)) for words in effects.calls)
    return [launch for launch in launches if launch and launch.program]


def launch_in(words: tuple[str, ...]) -> Launch | None:
    """Which options take a value differs between launchers, so any option may have one."""
    words = unwrapped(words)
    if not words or not is_launcher(words):
        return None
    launcher = basename(words[0])
    arguments = words[2:] if launcher == "accelerate" else words[1:]
    values_to_come = 0
    for at, word in enumerate(arguments):
        if word.startswith("-"):
            values_to_come = 2 if word in _TAKE_TWO_VALUES else int("=" not in word)
            continue
        program = unwrapped(arguments[at:])
        if not values_to_come or basename(program[0]) in _PROGRAMS or word.endswith((".py", ".sh")):
            return Launch(launcher, arguments[:at], program)
        values_to_come = max(values_to_come - 1, 0)
    return Launch(launcher, arguments, ())
