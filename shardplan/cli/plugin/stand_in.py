"""Runs a generator with a stand-in for `buildkite-agent` on its PATH, which passes each upload to `passing_upload`."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shardplan.errors import ServiceError

_ORDERS = "orders.json"
_RECEIPTS = "receipts.jsonl"
_KILLED_BY_SIGNAL = 128  # A shell reports such a death as this plus the signal's number.


class ShardedStep(BaseModel):
    key: str
    generated_key: str  # The key that the generator is expected to give it.
    marks: list[str]  # By these it is known under any other key.
    expected: dict[str, Any]  # What its audit must find.


class Orders(BaseModel):
    """What the stand-in is told."""

    record_key: str  # Each upload is recorded in the build's meta-data, under a key that starts with this.
    sharded: list[ShardedStep] = []
    audit_step: str = ""  # As YAML, in which a number or a boolean stays one.
    interpolates: bool = True  # Whether the guards were written for an upload that interpolates.


class Receipt(BaseModel):
    """What the stand-in tells of one upload."""

    fingerprint: str
    keys: list[str] = []  # Of the steps in it. A sharded step has the key of its source.
    is_a_repeat: bool = False  # An earlier attempt of this job had uploaded it, so this one did not.
    warnings: list[str] = []


def run_generator(script: str, orders: Orders) -> tuple[int, list[Receipt]]:
    """Runs it as the agent runs a step's command. Returns its exit status and its uploads."""
    agent = shutil.which("buildkite-agent")
    if agent is None:
        raise ServiceError("cannot be found", place="buildkite-agent", hint="Put it on the job's PATH.")
    with tempfile.TemporaryDirectory(prefix="shardplan-") as scratch:
        folder = Path(scratch)
        (folder / _ORDERS).write_text(orders.model_dump_json(), encoding="utf-8")
        stand_in = folder / "buildkite-agent"
        stand_in.write_text(_script(Path(agent).absolute(), folder), encoding="utf-8")
        stand_in.chmod(0o755)
        env = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        status = subprocess.run(["bash", "-e", "-c", script], env=env, stdin=subprocess.DEVNULL).returncode
        return (status if status >= 0 else _KILLED_BY_SIGNAL - status), read_receipts(folder)


def read_orders(folder: Path) -> Orders:
    return Orders.model_validate_json((folder / _ORDERS).read_bytes())


def add_receipt(folder: Path, receipt: Receipt) -> None:
    with (folder / _RECEIPTS).open("ab", buffering=0) as file:
        file.write(receipt.model_dump_json().encode() + b"\n")


def read_receipts(folder: Path) -> list[Receipt]:
    path = folder / _RECEIPTS
    if not path.exists():
        return []
    return list(map(Receipt.model_validate_json, path.read_bytes().splitlines()))


def _script(agent: Path, folder: Path) -> str:
    """The generator may change its folder, its PYTHONPATH or its venv, so ours are written into the script."""
    import_path = [str(Path(entry).absolute()) for entry in sys.path]
    program = f"import sys; sys.path[:] = {import_path!r}; from {__package__}.passing_upload import main; main()"
    passing_upload = shlex.join([sys.executable, "-I", "-c", program, str(agent), str(folder)])
    return (
        "#!/bin/sh\n"
        f'if [ "$1 $2" = "pipeline upload" ]; then shift 2; exec {passing_upload} "$@"; fi\n'
        f'exec {shlex.quote(str(agent))} "$@"\n'
    )
