"""Asks which GPUs this machine has. It needs only the standard library, and asks torch only in a child."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec

CUDA = "CUDA_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
VISIBILITY = (CUDA, HIP, ROCR)

# Leaves time for a cold import of torch.
PROBE_TIMEOUT_S = 60.0
# The longest pause between probes. Each starts a process, so they should not follow one another at once.
POLL_S = 5.0

# CUDA reads a list up to the first entry that names no GPU. People and schedulers hide GPUs with these.
_ENDS_THE_LIST = ("", "-1", "NoDevFiles")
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
        gpus.append([str(index), "", torch.cuda.get_device_name(index), *torch.cuda.mem_get_info(index)])
    except RuntimeError:
        gpus.append([str(index), "", "{_UNUSABLE}"])
print("\\n{_MARK}" + json.dumps(gpus))
"""
_MEMORY_QUERY = ["--query-gpu=index,uuid,name,memory.free,memory.total", "--format=csv,noheader,nounits"]
# A line of `nvidia-smi -L`. A MIG slice has no index, and follows its GPU.
_LISTED = re.compile(r"(?m)^(?:GPU (?P<index>\d+):|\s+MIG ).*\(UUID: (?P<uuid>[^\s)]+)\)")


@dataclass(frozen=True)
class Gpu:
    """A GPU, or a MIG slice of one. What its probe does not show is empty."""

    number: str = ""
    uuid: str = ""
    model: str = ""
    free_bytes: int | None = None
    total_bytes: int | None = None
    slice_of: "Gpu | None" = None

    @property
    def name(self) -> str:
        """The index where there is one, since some libraries fail on a UUID."""
        return self.number or self.uuid

    def is_named_by(self, name: str) -> bool:
        """CUDA takes an index, or the start of a UUID."""
        if name.startswith(("GPU-", "MIG-")):
            return self.uuid.startswith(name)
        return name == self.number


@dataclass(frozen=True)
class Probe:
    source: str
    gpus: list[Gpu] = field(default_factory=list)
    problem: str = ""  # Why it gave no answer.

    def ready(self, free_bytes: int | None) -> int:
        """How many GPUs work, and have that much memory free. Whatever cannot be shown counts as not ready."""
        usable = [gpu for gpu in self.gpus if gpu.model != _UNUSABLE]
        return sum((gpu.free_bytes or 0) >= (free_bytes or 0) for gpu in usable)

    def large_enough(self, free_bytes: int | None) -> int:
        """How many GPUs could have that much memory free, once others have let go of theirs."""
        return sum(gpu.total_bytes is None or gpu.total_bytes >= (free_bytes or 0) for gpu in self.gpus)


class _NoAnswer(Exception):
    """The message completes a sentence that starts with the probe's name."""


def visible_gpus(timeout_s: float = PROBE_TIMEOUT_S) -> Probe:
    """Those that the environment leaves visible, with their memory."""
    if find_spec("torch"):
        return _ask("torch", [sys.executable, "-c", _TORCH_PROBE], _read_torch, timeout_s)
    return _ask("nvidia-smi", ["nvidia-smi", *_MEMORY_QUERY], _read_memory, timeout_s)


def all_gpus() -> Probe:
    """Whatever the environment hides. nvidia-smi is asked first, since it is quick and knows UUIDs and slices."""
    listed = Probe("nvidia-smi")
    if shutil.which("nvidia-smi"):
        listed = _ask("nvidia-smi", ["nvidia-smi", "-L"], _read_listing, PROBE_TIMEOUT_S)
    torch_sees_all = find_spec("torch") and os.environ.keys().isdisjoint(VISIBILITY)
    if listed.gpus or not torch_sees_all:
        return listed
    found = visible_gpus()
    return Probe(found.source, found.gpus, found.problem or listed.problem)


def wait_until_ready(
    gpus: int, free_bytes: int | None, wait_s: float, timeout_s: float, on_wait: Callable[[Probe], None]
) -> Probe:
    """Only a busy card is worth waiting for; one that is absent or too small will stay so."""
    deadline = time.monotonic() + wait_s
    # A short wait still gets about five probes.
    pause_s = min(POLL_S, max(wait_s / 5, 0.1))
    while True:
        found = visible_gpus(timeout_s)
        left_s = deadline - time.monotonic()
        if found.ready(free_bytes) >= gpus or found.large_enough(free_bytes) < gpus or left_s <= 0:
            return found
        on_wait(found)
        time.sleep(min(pause_s, left_s))


def names_in(variable: str) -> list[str] | None:
    """The GPUs that one of the variables lists, or None if it is unset."""
    if variable not in os.environ:
        return None
    names = []
    for name in map(str.strip, os.environ[variable].split(",")):
        if name in _ENDS_THE_LIST:
            break
        names.append(name)
    return names


def _ask(source: str, arguments: list[str], read: Callable[[str], list[Gpu]], timeout_s: float) -> Probe:
    try:
        return Probe(source, read(_output_of(arguments, timeout_s)))
    except _NoAnswer as failure:
        return Probe(source, problem=f"{source} {failure}")


def _read_torch(output: str) -> list[Gpu]:
    _, _, after_mark = output.rpartition(_MARK)
    answer, _, _ = after_mark.partition("\n")
    try:
        return [Gpu(*gpu) for gpu in json.loads(answer)]
    except (ValueError, TypeError):
        raise _NoAnswer(f"gave no list of GPUs: {_last_line(output)}") from None


def _read_listing(output: str) -> list[Gpu]:
    gpus = []
    whole = None
    for line in _LISTED.finditer(output):
        if line["index"]:
            whole = Gpu(line["index"], line["uuid"])
            gpus.append(whole)
        else:
            gpus.append(Gpu(uuid=line["uuid"], slice_of=whole))
    return gpus


def _read_memory(output: str) -> list[Gpu]:
    gpus = []
    for fields in csv.reader(output.splitlines(), skipinitialspace=True):
        match fields:
            case [number, uuid, model, free_mib, total_mib] if number.isdecimal():
                gpus.append(Gpu(number, uuid, model, _bytes(free_mib), _bytes(total_mib)))
    if output.strip() and not gpus:
        raise _NoAnswer(f"gave no list of GPUs: {_last_line(output)}")
    return _visible_among(gpus)


def _visible_among(gpus: list[Gpu]) -> list[Gpu]:
    """nvidia-smi ignores the variable. CUDA stops reading it at the first entry that does not name one new GPU."""
    names = names_in(CUDA)
    if names is None:
        return gpus
    visible: list[Gpu] = []
    for name in names:
        if name.startswith("MIG-"):
            raise _NoAnswer("cannot see a MIG slice's memory; install torch")
        named = [gpu for gpu in gpus if gpu.is_named_by(name)]
        if len(named) != 1 or named[0] in visible:
            break
        visible += named
    return visible


def _bytes(mib: str) -> int | None:
    """A GPU that uses the machine's own memory reports "[N/A]"."""
    return int(mib) << 20 if mib.isdecimal() else None


def _output_of(arguments: list[str], timeout_s: float) -> str:
    # A file, not a pipe: a process that is stuck in the driver may never close its end.
    with tempfile.TemporaryFile() as file:
        try:
            child = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
            status = child.wait(timeout_s)
        except OSError as error:
            raise _NoAnswer(f"cannot be started ({error.strerror}), and torch is not installed") from None
        except subprocess.TimeoutExpired:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGKILL)
                child.wait(1)
            raise _NoAnswer(f"hung for {timeout_s:g}s") from None
        file.seek(max(file.tell() - _MAX_OUTPUT_BYTES, 0))
        output = file.read().decode(errors="replace")
    if status:
        raise _NoAnswer(f"exited with {status}: {_last_line(output)}")
    return output


def _last_line(output: str) -> str:
    _, _, line = output.strip().rpartition("\n")
    return line[:_MAX_QUOTED_CHARACTERS] or "no output"
