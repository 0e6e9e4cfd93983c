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

NOT_READY_EXIT = 75
PROBE_TIMEOUT_S = 60.0
POLL_S = 5.0

_MARK = "shardplan-gpus "
# torch holds GPU memory and can hang in a driver, so it only ever runs in a child.
_TORCH_PROBE = f"""
import json, torch
gpus = []
for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
    try:
        gpus.append([torch.cuda.get_device_name(index), *torch.cuda.mem_get_info(index)])
    except RuntimeError:
        gpus.append(["unusable", None, None])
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
        usable = [gpu for gpu in self.gpus if gpu.name != "unusable"]
        return sum(not free_bytes or (gpu.free_bytes or 0) >= free_bytes for gpu in usable)


class _Failed(Exception):
    pass


def probe(timeout_s: float = PROBE_TIMEOUT_S) -> Probe:
    source = "torch" if importlib.util.find_spec("torch") else "nvidia-smi"
    try:
        if source == "torch":
            return Probe(source, read_torch(_output([sys.executable, "-c", _TORCH_PROBE], timeout_s)))
        return Probe(source, read_nvidia_smi(_output(_NVIDIA_SMI, timeout_s), os.environ.get("CUDA_VISIBLE_DEVICES")))
    except _Failed as failure:
        return Probe(source, problem=f"{source} {failure}")


def wait_until_ready(
    gpus: int, free_bytes: int | None, wait_s: float, timeout_s: float, on_wait: Callable[[Probe], None]
) -> Probe:
    """Only a busy card is worth waiting for; one that is absent will not come."""
    deadline = time.monotonic() + wait_s
    while True:
        found, left = probe(timeout_s), deadline - time.monotonic()
        if found.ready(free_bytes) >= gpus or len(found.gpus) < gpus or left <= 0:
            return found
        on_wait(found)
        time.sleep(min(POLL_S, left, max(wait_s / 5, 0.1)))


def read_torch(output: str) -> list[Gpu]:
    try:
        return [Gpu(*gpu) for gpu in json.loads(output.rpartition(_MARK)[2].partition("\n")[0])]
    except (ValueError, TypeError):
        raise _Failed(f"gave no list of GPUs: {_last_line(output)}") from None


def read_nvidia_smi(output: str, visible: str | None) -> list[Gpu]:
    """nvidia-smi ignores CUDA_VISIBLE_DEVICES. CUDA stops reading that list at the first entry that is no GPU."""
    rows = [
        row for row in csv.reader(output.splitlines(), skipinitialspace=True) if len(row) == 5 and row[0].isdecimal()
    ]
    if output.strip() and not rows:
        raise _Failed(f"gave no list of GPUs: {_last_line(output)}")
    if visible is not None:
        chosen: list[list[str]] = []
        for name in map(str.strip, visible.split(",")):
            if name.startswith("MIG-"):
                raise _Failed("cannot see a MIG slice's memory; install torch")
            named = [row for row in rows if row[0] == name or (name.startswith("GPU-") and row[1].startswith(name))]
            if len(named) != 1 or named[0] in chosen:
                break
            chosen += named
        rows = chosen
    return [Gpu(row[2], *(int(mib) << 20 if mib.isdecimal() else None for mib in row[3:])) for row in rows]


def _output(arguments: list[str], timeout_s: float) -> str:
    # A file, not a pipe: a process that is stuck in the driver may never close its end.
    with tempfile.TemporaryFile() as file:
        try:
            child = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
            status = child.wait(timeout_s)
        except OSError as error:
            raise _Failed(f"cannot be started ({error.strerror}), and torch is not installed") from None
        except subprocess.TimeoutExpired:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGKILL)
                child.wait(1)
            raise _Failed(f"hung for {timeout_s:g}s") from None
        file.seek(max(file.tell() - (1 << 20), 0))
        output = file.read().decode(errors="replace")
    if status:
        raise _Failed(f"exited with {status}: {_last_line(output)}")
    return output


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2][:300] or "no output"
