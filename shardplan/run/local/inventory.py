"""The GPUs that this machine has, whatever the environment hides."""

import os
import re
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from shardplan.run.preflight import PROBE_TIMEOUT_S, ProbeFailed, output_of, probe

CUDA = "CUDA_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
VISIBILITY = (CUDA, HIP, ROCR)

# ROCm opens this to reach any GPU. The variables are no such sign, since Slurm can set AMD's for NVIDIA's GPUs too.
_AMD_DRIVER = Path("/dev/kfd")
# A line of `nvidia-smi -L`. A MIG slice has no index, and follows its GPU.
_LISTED = re.compile(r"(?m)^(?:GPU (?P<index>\d+):|\s+MIG ).*\(UUID: (?P<uuid>[^\s)]+)\)")


@dataclass(frozen=True)
class Device:
    """A GPU, or a MIG slice of one."""

    number: str = ""
    uuid: str = ""
    slice_of: "Device | None" = None

    @property
    def name(self) -> str:
        """The index where there is one, since some libraries fail on a UUID."""
        return self.number or self.uuid

    def is_named_by(self, name: str) -> bool:
        """CUDA takes an index, or the start of a UUID."""
        return name == self.number or self.uuid.startswith(name)

    def overlaps(self, other: "Device") -> bool:
        return self in (other, other.slice_of) or self.slice_of == other


@dataclass(frozen=True)
class Inventory:
    devices: tuple[Device, ...] = ()
    is_amd: bool = False
    problem: str = ""  # Why a probe gave no answer.

    @property
    def has_uuids(self) -> bool:
        return any(device.uuid for device in self.devices)

    @property
    def usable(self) -> list[Device]:
        """A GPU that is cut into MIG slices can be used only through them."""
        sliced = {device.slice_of for device in self.devices}
        return [device for device in self.devices if device not in sliced]


def take_inventory() -> Inventory:
    """nvidia-smi is asked first: it is quick, knows UUIDs and slices, and needs no torch that was built for GPUs."""
    problem = ""
    if shutil.which("nvidia-smi"):
        try:
            if devices := _read_listing(output_of(["nvidia-smi", "-L"], PROBE_TIMEOUT_S)):
                return Inventory(devices)
        except ProbeFailed as failure:
            problem = f"nvidia-smi {failure}"
    is_amd = _AMD_DRIVER.exists()
    # torch counts only the GPUs that the variables leave it.
    if not find_spec("torch") or any(name in os.environ for name in VISIBILITY):
        return Inventory(is_amd=is_amd, problem=problem)
    found = probe()
    return Inventory(tuple(Device(str(index)) for index in range(len(found.gpus))), is_amd, found.problem or problem)


def _read_listing(output: str) -> tuple[Device, ...]:
    devices = []
    gpu = None
    for line in _LISTED.finditer(output):
        if line["index"]:
            gpu = Device(line["index"], line["uuid"])
            devices.append(gpu)
        else:
            devices.append(Device(uuid=line["uuid"], slice_of=gpu))
    return tuple(devices)
