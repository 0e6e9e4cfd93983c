"""Gives each running shard GPUs of its own."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardplan.errors import InputError
from shardplan.model import Step
from shardplan.quantities import plural
from shardplan.run.local.inventory import CUDA, HIP, ROCR, VISIBILITY, Device, Inventory, take_inventory
from shardplan.text import warn

Slot = tuple[str, ...]  # The GPUs of one running shard.

_FLAG = "--devices"
_DEVICE_NAME = re.compile(r"0|[1-9][0-9]{0,3}|(GPU|MIG)-[A-Za-z0-9/-]+")
# CUDA reads a list up to the first entry that names no GPU. People and schedulers hide GPUs with these.
_ENDS_THE_LIST = ("", "-1", "NoDevFiles")


@dataclass(frozen=True)
class Gpus:
    """As many shards can run at once as there are slots."""

    slots: list[Slot]
    is_amd: bool = False
    is_numbered_by_bus: bool = False  # The indexes are nvidia-smi's. CUDA's own put the fastest GPU first.
    are_hidden: bool = False  # The step needs none, so its shards must see none.

    @property
    def are_handed_out(self) -> bool:
        return bool(self.slots[0])

    def confine(self, env: Mapping[str, str], slot: Slot) -> dict[str, str]:
        """The environment in which only the slot's GPUs are visible."""
        if not slot and not self.are_hidden:
            return dict(env)
        return {name: value for name, value in env.items() if name not in VISIBILITY} | self.variables(slot)

    def variables(self, slot: Slot) -> dict[str, str]:
        names = ",".join(slot)
        if self.are_hidden:
            return {CUDA: "", HIP: ""}
        if not slot:
            return {}
        if self.is_amd:
            # HIP counts within what ROCr leaves, so the same list in both would pick other GPUs, or none.
            positions = ",".join(map(str, range(len(slot))))
            return {ROCR: names, HIP: positions, CUDA: positions}
        if self.is_numbered_by_bus:
            return {CUDA: names, HIP: names, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return {CUDA: names, HIP: names}


def gpus_for(step: Step, listed: str | None, at_once: int) -> Gpus:
    """`listed` is the value of --devices. There are at most `at_once` slots."""
    if not step.gpus:
        if listed is not None:
            warn(f"{step.key} needs no GPU, so {_FLAG} is not used")
        return Gpus([()] * at_once, are_hidden=True)
    inventory = take_inventory()
    visible = None
    if listed is not None:
        names = _chosen_names(listed, inventory)
        source = f"{_FLAG} names"
    elif (visible := _visible_names(inventory)) is not None:
        names = _checked(visible, inventory, place=_deciding_variable(inventory))
        source = f"{_deciding_variable(inventory)} leaves"
    else:
        names = [device.name for device in inventory.usable]
        source = "this machine has"
    if not names:
        if inventory.problem:
            warn(f"{inventory.problem}. If this machine has GPUs, name them with {_FLAG}.")
        return Gpus([()] * at_once)
    if len(names) < step.gpus:
        message = f"each shard of {step.key} needs {plural(step.gpus, 'GPU')}, but {source} only {len(names)}"
        raise InputError(message, hint=f"Name more with {_FLAG}, or lower the step's `gpus` in the settings.")
    if step.gpus > 1 and any(name.startswith("MIG-") for name in names):
        warn(f"each shard needs {step.gpus} GPUs, but CUDA may let a process use only one MIG slice")
    starts = range(0, len(names) - step.gpus + 1, step.gpus)
    slots = [tuple(names[start : start + step.gpus]) for start in starts]
    is_numbered_by_bus = inventory.has_uuids and visible is None
    return Gpus(slots[:at_once], inventory.is_amd, is_numbered_by_bus)


def _chosen_names(listed: str, inventory: Inventory) -> list[str]:
    names = _checked([name.strip() for name in listed.split(",")], inventory, place=_FLAG)
    if not inventory.devices:
        warn(f"{inventory.problem or 'no list of GPUs could be had'}, so {_FLAG} is taken on trust")
    for variable in VISIBILITY:
        if variable in os.environ:
            warn(f"{_FLAG} counts among all of this machine's GPUs, and takes the place of {variable}")
    return names


def _checked(names: list[str], inventory: Inventory, place: str) -> list[str]:
    taken: dict[Device, str] = {}
    for name in names:
        device = _device_named(name, inventory, place)
        for other, other_name in taken.items():
            if other_name == name:
                raise InputError(f"{name} is named twice", place=place, hint="Name each GPU once.")
            if device.overlaps(other):
                raise InputError(f"{other_name} and {name} are the same GPU", place=place, hint="Name each GPU once.")
        taken[device] = name
    return names


def _device_named(name: str, inventory: Inventory, place: str) -> Device:
    if not _DEVICE_NAME.fullmatch(name):
        hint = "Write it like 0,1,2,3, or with the UUIDs that `nvidia-smi -L` lists."
        raise InputError(f"{name[:80]!r} is neither a GPU's index nor its UUID", place=place, hint=hint)
    can_be_checked = bool(inventory.devices) if name.isdecimal() else inventory.has_uuids
    if not can_be_checked:
        return Device(uuid=name)
    named = [device for device in inventory.devices if device.is_named_by(name)]
    if len(named) == 1:
        return named[0]
    if named:
        raise InputError(f"{name} is the start of {len(named)} UUIDs", place=place, hint="Give more of it.")
    present = ", ".join(device.name for device in inventory.usable)
    raise InputError(f"this machine has no GPU {name}", place=place, hint=f"It has {present}.")


def _visible_names(inventory: Inventory) -> list[str] | None:
    """The GPUs that the environment leaves visible, or None if it does not say."""
    if not inventory.is_amd:
        return _list_in(CUDA)
    by_rocr = _list_in(ROCR)
    by_hip = _list_in(HIP if HIP in os.environ else CUDA)
    if by_rocr is None:
        return by_hip
    if by_hip is None:
        return by_rocr
    return _picked(by_rocr, by_hip)


def _picked(names: Sequence[str], picks: Sequence[str]) -> list[str]:
    picked = []
    for pick in picks:
        if pick.isdecimal() and int(pick) < len(names):
            picked.append(names[int(pick)])
        elif not pick.isdecimal() and pick in names:
            picked.append(pick)
        else:
            message = f"{pick[:80]!r} is not among the {plural(len(names), 'GPU')} that {ROCR} leaves"
            hint = f"It counts from 0 within those. Unset it, or pass {_FLAG}."
            raise InputError(message, place=HIP if HIP in os.environ else CUDA, hint=hint)
    return picked


def _deciding_variable(inventory: Inventory) -> str:
    if not inventory.is_amd:
        return CUDA
    return next(name for name in (HIP, CUDA, ROCR) if name in os.environ)


def _list_in(variable: str) -> list[str] | None:
    if variable not in os.environ:
        return None
    names = []
    for name in map(str.strip, os.environ[variable].split(",")):
        if name in _ENDS_THE_LIST:
            break
        names.append(name)
    return names
