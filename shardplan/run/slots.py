"""Keeps the shards on one machine apart: it gives each its own GPUs, and finds what would make them clash."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shardplan.errors import InputError
from shardplan.model import Command, Step
from shardplan.quantities import plural
from shardplan.run.gpus import CUDA, HIP, ROCR, VISIBILITY, Gpu, Probe, all_gpus, names_in
from shardplan.text import shortened, warn

_FLAG = "--devices"
_GPU_NAME = re.compile(r"0|[1-9][0-9]{0,3}|(GPU|MIG)-[A-Za-z0-9/-]+")
# ROCm opens this to reach any GPU. The variables are no such sign, since Slurm can set AMD's for NVIDIA's GPUs too.
_AMD_DRIVER = Path("/dev/kfd")
_QUOTED_CHARACTERS = 80
_PATH_OPTION = re.compile(r"--(?:basetemp|junit-?xml|html|report-log|json-report-file|log-file)[= ]([^\s;&|]+)")


@dataclass(frozen=True)
class Slot:
    """The place of one running shard."""

    gpus: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)  # They hide every other GPU. With none, nothing is hidden.

    def confine(self, env: Mapping[str, str]) -> dict[str, str]:
        if not self.variables:
            return dict(env)
        return {name: value for name, value in env.items() if name not in VISIBILITY} | self.variables


class Slots:
    """The machine's GPUs, of which each job takes as many as its size."""

    def __init__(self, step: Step, devices: str | None, at_once: int) -> None:
        """`devices` is the value of --devices."""
        self._at_once = at_once
        self._taken: list[Slot] = []
        self._names: list[str] = []
        self._variables: Callable[[list[str]], dict[str, str]] = lambda _: {} if step.gpus else {CUDA: "", HIP: ""}
        if step.gpus:
            names, variables = _gpus_for(step, devices)
            if names:
                self._names, self._variables = names, variables
        elif devices is not None:
            warn(f"{step.key} needs no GPU, so {_FLAG} is not used")
        self.in_order, self.at_once_at_most = self._if_ended_in_order(step.gpus_by_shard)
        for message in dict.fromkeys(_clashes(step, self.in_order, self.at_once_at_most)):
            warn(message)

    def take(self, gpus: int) -> Slot | None:
        """The first GPUs that are free. None if the job must wait."""
        held = {name for slot in self._taken for name in slot.gpus}
        own = [name for name in self._names if name not in held][:gpus]
        if len(self._taken) == self._at_once or len(own) < min(gpus, len(self._names)):
            return None
        self._taken.append(Slot(tuple(own), self._variables(own)))
        return self._taken[-1]

    def give_back(self, slot: Slot) -> None:
        self._taken.remove(slot)

    def _if_ended_in_order(self, sizes: list[int]) -> tuple[list[Slot], int]:
        """The slot that each shard would get, and the most that would run at once."""
        slots = []
        most = 0
        for gpus in sizes:
            while not (slot := self.take(gpus)):
                self._taken.pop(0)
            slots.append(slot)
            most = max(most, len(self._taken))
        self._taken.clear()
        return slots, most


def _gpus_for(step: Step, devices: str | None) -> tuple[list[str], Callable[[list[str]], dict[str, str]]]:
    """The GPUs that its shards may use, and the variables that confine a shard to some of them."""
    machine = all_gpus()
    is_nvidia = _has_uuids(machine)
    is_amd = not is_nvidia and _AMD_DRIVER.exists()
    variable = ""
    if devices is not None:
        source = f"{_FLAG} names"
        names = _chosen(devices, machine)
    elif visible := _left_by_the_environment(is_amd):
        variable, names = visible
        source = f"{variable} leaves"
        _check(names, machine, place=variable)
    else:
        source = "this machine has"
        names = _usable(machine)

    if not names and machine.problem:
        warn(f"{machine.problem}. If this machine has GPUs, name them with {_FLAG}.")
    most = max(step.gpus_by_shard)
    if 0 < len(names) < most:
        which = "each shard" if min(step.gpus_by_shard) == most else "the largest shard"
        message = f"{which} of {step.key} needs {plural(most, 'GPU')}, but {source} only {len(names)}"
        raise InputError(message, hint=f"Name more with {_FLAG}, or lower the step's `gpus` in the settings.")
    if most > 1 and any(name.startswith("MIG-") for name in names):
        warn(f"each shard needs {most} GPUs, but CUDA may let a process use only one MIG slice")

    def variables(own: list[str]) -> dict[str, str]:
        if is_amd:
            # HIP counts within what ROCr leaves, so the same list in both would pick other GPUs, or none.
            return {ROCR: ",".join(own), HIP: _first(len(own)), CUDA: _first(len(own))}
        # The indexes are nvidia-smi's. CUDA's own put the fastest GPU first.
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if is_nvidia and not variable else {}
        return dict.fromkeys([CUDA, HIP], ",".join(own)) | order

    return names, variables


def _first(count: int) -> str:
    return ",".join(map(str, range(count)))


def _has_uuids(machine: Probe) -> bool:
    return any(gpu.uuid for gpu in machine.gpus)


def _usable(machine: Probe) -> list[str]:
    """A GPU that is cut into MIG slices can be used only through them."""
    sliced = {gpu.slice_of for gpu in machine.gpus}
    return [gpu.name for gpu in machine.gpus if gpu not in sliced]


def _chosen(devices: str, machine: Probe) -> list[str]:
    names = [name.strip() for name in devices.split(",")]
    _check(names, machine, place=_FLAG)
    if not machine.gpus:
        warn(f"{machine.problem or 'no list of GPUs could be had'}, so {_FLAG} is taken on trust")
    for variable in VISIBILITY:
        if variable in os.environ:
            warn(f"{_FLAG} counts among all of this machine's GPUs, and takes the place of {variable}")
    return names


def _left_by_the_environment(is_amd: bool) -> tuple[str, list[str]] | None:
    """The variable that decides, and the GPUs that it leaves visible. It is None if no variable says."""
    variable = HIP if is_amd and HIP in os.environ else CUDA
    names = names_in(variable)
    by_rocr = names_in(ROCR) if is_amd else None
    if by_rocr is None:
        return None if names is None else (variable, names)
    if names is None:
        return ROCR, by_rocr
    known = {name: name for name in by_rocr if not name.isdecimal()}
    known |= {str(position): name for position, name in enumerate(by_rocr)}
    for name in names:
        if name not in known:
            message = f"{name[:_QUOTED_CHARACTERS]!r} is not among the {plural(len(by_rocr), 'GPU')} that {ROCR} leaves"
            raise InputError(message, place=variable, hint=f"It counts from 0 within those. Unset it, or pass {_FLAG}.")
    return variable, [known[name] for name in names]


def _check(names: list[str], machine: Probe, place: str) -> None:
    taken: dict[Gpu, str] = {}
    for name in names:
        gpu = _gpu_named(name, machine, place)
        for other, other_name in taken.items():
            if other_name == name:
                raise InputError(f"{name} is named twice", place=place, hint="Name each GPU once.")
            if gpu in (other, other.slice_of) or gpu.slice_of == other:
                raise InputError(f"{other_name} and {name} are the same GPU", place=place, hint="Name each GPU once.")
        taken[gpu] = name


def _gpu_named(name: str, machine: Probe, place: str) -> Gpu:
    if not _GPU_NAME.fullmatch(name):
        hint = "Write it like 0,1,2,3, or with the UUIDs that `nvidia-smi -L` lists."
        raise InputError(f"{name[:_QUOTED_CHARACTERS]!r} is neither a GPU's index nor its UUID", place=place, hint=hint)
    can_be_checked = bool(machine.gpus) if name.isdecimal() else _has_uuids(machine)
    if not can_be_checked:
        return Gpu(uuid=name)
    named = [gpu for gpu in machine.gpus if gpu.is_named_by(name)]
    if len(named) > 1:
        raise InputError(f"{name} is the start of {len(named)} UUIDs", place=place, hint="Give more of it.")
    if not named:
        raise InputError(f"this machine has no GPU {name}", place=place, hint=f"It has {', '.join(_usable(machine))}.")
    return named[0]


def _clashes(step: Step, slots: list[Slot], at_once: int) -> Iterator[str]:
    """Raises InputError if a command would take a shard off its GPUs. A script may never reach such a line."""
    for variable in VISIBILITY:
        if slots[0].variables and variable in step.env:
            yield f"the step's env sets {variable}; each shard gets its own GPUs instead"
    for command in step.commands:
        for variable in _confining_variables(slots):
            if _picks_gpus(command.text, variable):
                message = f"{_quoted(command)} sets {variable}, so it would leave the GPUs that its shard is given"
                remedy = f"let the shards take turns: {_FLAG} {_first(step.gpus)}"
                hint = f"Derive the value from the variable itself, or {remedy}."
                raise InputError(message, place=f"{step.path}:{command.line}", hint=hint)
            for file in command.effects.files_read:
                if _picks_gpus(file.text, variable):
                    yield f"{file.name} sets {variable}, so what it starts may use another shard's GPUs"
        if at_once > 1:
            yield from _writes_in_common(command)


def _confining_variables(slots: list[Slot]) -> tuple[str, ...]:
    """A command's own indexes count from 0, so they do no harm where every shard has the machine's first GPUs."""
    if all(",".join(slot.gpus) == _first(len(slot.gpus)) for slot in slots):
        return ()
    # With AMD's, the other two count within the shard's own GPUs.
    return (ROCR,) if ROCR in slots[0].variables else (CUDA, HIP)


def _picks_gpus(text: str, variable: str) -> bool:
    """A value that hides every GPU, or that is made from the shard's own list, stays within that list."""
    harmless = rf"""\b{variable}=(""|''|-1|["']-1["'])?(?=[\s;]|$)|\b{variable}=[^\n;]*\$\{{?{variable}\b"""
    changes = rf"\b{variable}=|(\bunset\b[\w \t-]*|-u) {variable}\b"
    return bool(re.search(changes, re.sub(harmless, "", text)))


def _writes_in_common(command: Command) -> Iterator[str]:
    if command.role == "setup" and command.effects.prepares:
        remedy = "If they clash, pass --at-once 1."
        yield f"every shard runs {_quoted(command)} in this one checkout, at the same time. {remedy}"
    planned = command.split.planned if command.split else None
    # In a shared step, other shards may take parts of a command that has one owner.
    is_cut = (planned and planned.units) or (command.guard and len(command.guard.shards) > 1)
    if command.role != "test" or not is_cut:
        return
    paths = set(command.effects.outputs)
    for name in _PATH_OPTION.findall(command.text):
        paths.add(command.folder.locate(name).as_posix())
    # The runtime gives each shard a name of its own for a report that the step uploads.
    for path in sorted(paths.difference(planned.reports if planned else [])):
        if "$" not in path:
            yield f"each shard's part of {_quoted(command)} writes over the same {path}"


def _quoted(command: Command) -> str:
    return f"`{shortened(command.text, _QUOTED_CHARACTERS)}`"
