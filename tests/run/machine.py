"""A machine with stand-in GPUs, and a step whose tests are shell scripts."""

import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness import SETTINGS, Project

RUN_ALL = ("run", "--step", "tests", "--all")
# `await FILE` fails after half a minute, so shards that do not run side by side fail the test and do not hang it.
_PRELUDE = 'await() { for _ in $(seq 1500); do [ -e "$1" ] && return; sleep 0.02; done; exit 99; }\n'
TORCH_WITH_TWO_GPUS = """
    import os, sys, types
    print("a warning from", os.getppid())
    open("torch-ran-as", "a").write(sys.argv[0])
    cuda = types.SimpleNamespace(is_available=lambda: True, device_count=lambda: 2,
        get_device_name=lambda _: "AMD Instinct MI300X", mem_get_info=lambda _: (190 << 30, 192 << 30))
    """


@dataclass
class Machine:
    project: Project
    root: Path

    def nvidia_smi(self, listing, status=0):
        program = self.project.write(self.root / "bin" / "nvidia-smi", "")
        program.write_text(f'#!/bin/sh\n[ "$1" = -L ] || exit 2\ncat <<END\n{listing}\nEND\nexit {status}\n')
        program.chmod(0o755)

    def gpus(self, count):
        self.nvidia_smi("\n".join(f"GPU {index}: NVIDIA H100 (UUID: GPU-ab{index}f-00)" for index in range(count)))

    def amd(self):
        (self.root / "kfd").touch()

    def scripts(self, *bodies):
        """Returns the commands that run them."""
        for index, body in enumerate(bodies):
            self.project.write(f"tests/{index}.sh", _PRELUDE + body + "\n")
        return [f"bash tests/{index}.sh" for index in range(len(bodies))]

    def step(self, *bodies, settings="", before=(), after=(), options=(), **fields):
        """A checked-in step with one shard for each script."""
        self.project.pipeline(*before, *self.scripts(*bodies), *after, **fields)
        self.project.write(SETTINGS, f"tests: ['*bash tests/*']\n{settings}")
        self.project.run("balance", "--shards", len(bodies), "--write", *options)

    def run(self, *options, status=0):
        return self.project.run(*RUN_ALL, *options, status=status)

    def json(self, *options, status=0):
        return self.project.json(*RUN_ALL, *options, status=status)

    def error(self, *options):
        return self.project.error(*RUN_ALL, *options)

    def devices(self, *options):
        return [",".join(shard["devices"]) for shard in self.json("--dry-run", *options)["shards"]]


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")


def is_running(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
