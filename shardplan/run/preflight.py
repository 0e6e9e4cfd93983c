"""Whether this machine's GPUs are ready for a job. Whatever cannot be shown counts as not ready."""

import csv
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

# Leaves time for a cold import of torch.
PROBE_TIMEOUT_S = 60.0
# The longest pause between probes. Each starts a process, so they should not follow one another at once.
POLL_S = 5.0

# The answer comes last, so a probe's output is read from the end.
_MAX_OUTPUT_BYTES = 1 << 20
_MAX_QUOTED_CHARACTERS = 300
_UNUSABLE = "unusable"
# It tells the probe's answer from whatever torch prints.
_MARK = "shardplan-gpus "
# torch holds GPU memory and can hang in a driver, so it only ever runs in a child.
_TORCH_PROBE = f"""
import json, torch
gpus = []
for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
    try:
        gpus.append([torch.cuda.get_device_name(index), *torch.cuda.mem_get_info(index)])
    except RuntimeError:
        gpus.append(["{_UNUSABLE}", None, None])
print("\\n{_MARK}" + json.dumps(gpus))
"""
_NVIDIA_SMI = ["nvidia-smi", "--query-gpu=index,uuid,name,memory.free,memory.total", "--format=csv,noheader,nounits"]


@dataclass(frozen=True)
class Gpu:
    name: str
    free_bytes: int | None
    total_bytes: int | None


@dataclass(frozen=True)
class Probe:
    source: str
    gpus: list[Gpu] = field(default_factory=list)
    problem: str = ""

    def ready(self, free_bytes: int | None) -> int:
        """How many GPUs work, and have that much memory free."""
        usable = [gpu for gpu in self.gpus if gpu.name != _UNUSABLE]
        if not free_bytes:
            return len(usable)
        return sum(gpu.free_bytes is not None and gpu.free_bytes >= free_bytes for gpu in usable)

    def large_enough(self, free_bytes: int | None) -> int:
        """How many GPUs could have that much memory free, once others have let go of theirs."""
        return sum(gpu.total_bytes is None or gpu.total_bytes >= (free_bytes or 0) for gpu in self.gpus)


class _Row(NamedTuple):
    """One line of nvidia-smi's answer."""

    number: str
    uuid: str
    name: str
    free_mib: str
    total_mib: str

    def is_named_by(self, device: str) -> bool:
        """CUDA takes a GPU's index, or the start of its UUID."""
        return self.number == device or (device.startswith("GPU-") and self.uuid.startswith(device))


class ProbeFailed(Exception):
    """The message completes a sentence that starts with the probe's name."""


def probe(timeout_s: float = PROBE_TIMEOUT_S) -> Probe:
    source = "torch" if importlib.util.find_spec("torch") else "nvidia-smi"
    try:
        if source == "torch":
            gpus = read_torch(output_of([sys.executable, "-c", _TORCH_PROBE], timeout_s))
        else:
            gpus = read_nvidia_smi(output_of(_NVIDIA_SMI, timeout_s), os.environ.get("CUDA_VISIBLE_DEVICES"))
    except ProbeFailed as failure:
        return Probe(source, problem=f"{source} {failure}")
    return Probe(source, gpus)


def wait_until_ready(
    gpus: int, free_bytes: int | None, wait_s: float, timeout_s: float, on_wait: Callable[[Probe], None]
) -> Probe:
    """Only a busy card is worth waiting for; one that is absent or too small will stay so."""
    deadline = time.monotonic() + wait_s
    # A short wait still gets about five probes.
    pause_s = min(POLL_S, max(wait_s / 5, 0.1))
    while True:
        found = probe(timeout_s)
        left_s = deadline - time.monotonic()
        if found.ready(free_bytes) >= gpus or found.large_enough(free_bytes) < gpus or left_s <= 0:
            return found
        on_wait(found)
        time.sleep(min(pause_s, left_s))


def read_torch(output: str) -> list[Gpu]:
    _, _, after_mark = output.rpartition(_MARK)
    answer, _, _ = after_mark.partition("\n")
    try:
        return [Gpu(*gpu) for gpu in json.loads(answer)]
    except (ValueError, TypeError):
        raise ProbeFailed(f"gave no list of GPUs: {_last_line(output)}") from None


def read_nvidia_smi(output: str, visible: str | None) -> list[Gpu]:
    """`visible` is CUDA_VISIBLE_DEVICES, which nvidia-smi itself ignores."""
    rows = []
    for fields in csv.reader(output.splitlines(), skipinitialspace=True):
        if len(fields) == len(_Row._fields) and fields[0].isdecimal():
            rows.append(_Row(*fields))
    if output.strip() and not rows:
        raise ProbeFailed(f"gave no list of GPUs: {_last_line(output)}")
    if visible is not None:
        rows = _visible_rows(rows, visible)
    return [Gpu(row.name, _bytes(row.free_mib), _bytes(row.total_mib)) for row in rows]


def _visible_rows(rows: list[_Row], visible: str) -> list[_Row]:
    """CUDA stops reading the list at the first entry that does not name one new GPU."""
    chosen: list[_Row] = []
    for device in map(str.strip, visible.split(",")):
        if device.startswith("MIG-"):
            raise ProbeFailed("cannot see a MIG slice's memory; install torch")
        named = [row for row in rows if row.is_named_by(device)]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen.append(named[0])
    return chosen


def _bytes(mib: str) -> int | None:
    """A GPU that shares the machine's memory reports "[N/A]"."""
    return int(mib) << 20 if mib.isdecimal() else None


def output_of(arguments: list[str], timeout_s: float) -> str:
    # A file, not a pipe: a process that is stuck in the driver may never close its end.
    with tempfile.TemporaryFile() as file:
        try:
            child = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
            status = child.wait(timeout_s)
        except OSError as error:
            raise ProbeFailed(f"cannot be started ({error.strerror}), and torch is not installed") from None
        except subprocess.TimeoutExpired:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGKILL)
                child.wait(1)
            raise ProbeFailed(f"hung for {timeout_s:g}s") from None
        file.seek(max(file.tell() - _MAX_OUTPUT_BYTES, 0))
        output = file.read().decode(errors="replace")
    if status:
        raise ProbeFailed(f"exited with {status}: {_last_line(output)}")
    return output


def _last_line(output: str) -> str:
    _, _, line = output.strip().rpartition("\n")
    return line[:_MAX_QUOTED_CHARACTERS] or "no output"
