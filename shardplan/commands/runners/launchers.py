"""Programs such as mpirun and torchrun, which start one command several times, as ranks that work in step."""

import re
from posixpath import basename
from typing import NamedTuple

from shardplan.commands.shell.programs import unwrapped
from shardplan.model import Effects

_NAME = re.compile(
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
    return bool(_NAME.fullmatch(name)) or (name, *words[1:2]) == ("accelerate", "launch")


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
