"""The `buildkite-agent` that a generator finds on its PATH. It adds audits to each upload, and skips a repeated one.

It is a process of its own, so it gets its orders and leaves its receipts in a folder.
"""

import hashlib
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from pydantic import BaseModel

from shardplan.cli.main import collect_garbage_seldom
from shardplan.cli.plugin import agent
from shardplan.cli.plugin.audit_step import Expected, add_audits
from shardplan.cli.plugin.planning import cause_of
from shardplan.errors import ServiceError
from shardplan.history.api import TOKEN_VARIABLE
from shardplan.model import Step
from shardplan.pipeline import (
    PipelineFile,
    as_yaml,
    can_be_waited_for,
    fingerprint,
    read_upload,
    step_from_text,
    text_to_find_marks_in,
    with_one_runtime,
)
from shardplan.quantities import plural
from shardplan.text import inform, warn

_ORDERS = "orders.json"
_RECEIPTS = "receipts.jsonl"
_KILLED_BY_SIGNAL = 128  # A shell reports such a death as this plus the signal's number.
# The flags whose value may be the next argument, which is then not the pipeline's file.
_TAKE_A_VALUE = frozenset(
    "log-level experiment profile agent-access-token endpoint job format git-diff-base changed-files-path jwks-file "
    "jwks-key-id signing-aws-kms-key signing-gcp-kms-key redacted-vars".split()
)
_DEFAULT_NAMES = ("buildkite", ".buildkite/pipeline", "buildkite/pipeline")
_DEFAULT_SUFFIXES = (".yml", ".yaml", ".json")
_TRUE = ("1", "t", "true")


class ShardedStep(BaseModel):
    key: str
    generated_key: str  # The key that the generator is expected to give it.
    marks: list[str]  # By these it is known under any other key.
    expected: Expected


class Orders(BaseModel):
    record_key: str  # Each upload is recorded in the build's meta-data, under a key that starts with this.
    sharded: list[ShardedStep] = []
    audit_template: str = ""  # As YAML, in which a number or a boolean stays one.
    runtime: str = ""  # The text with which the steps' bundles start.
    interpolates: bool = True  # Whether the guards were written for an upload that interpolates.


class Receipt(BaseModel):
    """What the stand-in tells of one upload."""

    fingerprint: str
    keys: list[str] = []  # Of the steps in it. A sharded step has the key of its source.
    is_a_repeat: bool = False  # An earlier attempt of this job had uploaded it, so this one did not.
    warnings: list[str] = []


def run_generator(script: str, orders: Orders) -> tuple[int, list[Receipt]]:
    """Runs it as the agent runs a step's command. Returns its exit status and its uploads."""
    real_agent = shutil.which("buildkite-agent")
    if real_agent is None:
        raise ServiceError("cannot be found", place="buildkite-agent", hint="Put it on the job's PATH.")
    with tempfile.TemporaryDirectory(prefix="shardplan-") as scratch:
        folder = Path(scratch)
        (folder / _ORDERS).write_text(orders.model_dump_json(), encoding="utf-8")
        (folder / _RECEIPTS).touch()
        stand_in = folder / "buildkite-agent"
        stand_in.write_text(_script(Path(real_agent).absolute(), folder), encoding="utf-8")
        stand_in.chmod(0o755)
        env = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        status = subprocess.run(["bash", "-e", "-c", script], env=env, stdin=subprocess.DEVNULL).returncode
        return (status if status >= 0 else _KILLED_BY_SIGNAL - status), _receipts(folder)


def _script(real_agent: Path, folder: Path) -> str:
    """The generator may change its folder, its PYTHONPATH or its venv, so ours are written into the script."""
    import_path = [str(Path(entry).absolute()) for entry in sys.path]
    program = f"import sys; sys.path[:] = {import_path!r}; from {__name__} import main; main()"
    our_upload = shlex.join([sys.executable, "-I", "-c", program, str(real_agent), str(folder)])
    return (
        "#!/bin/sh\n"
        f'if [ "$1 $2" = "pipeline upload" ]; then shift 2; exec {our_upload} "$@"; fi\n'
        f'exec {shlex.quote(str(real_agent))} "$@"\n'
    )


def _receipts(folder: Path) -> list[Receipt]:
    return list(map(Receipt.model_validate_json, (folder / _RECEIPTS).read_bytes().splitlines()))


def main() -> None:
    collect_garbage_seldom()
    real_agent, folder, *arguments = sys.argv[1:]
    try:
        sys.exit(_upload([real_agent, "pipeline", "upload"], Path(folder), arguments))
    except ServiceError as error:
        warn(error.with_hint(), prefix="error")
        sys.exit(error.exit_code)


def _upload(real_upload: list[str], folder: Path, arguments: list[str]) -> int:
    flags, files = _flags_and_files(arguments)
    sends_nothing = _is_on("dry-run", "BUILDKITE_PIPELINE_UPLOAD_DRY_RUN", flags) or "--help" in flags or "-h" in flags
    pipeline = None if sends_nothing else _pipeline_in(files)
    if pipeline is None:
        return subprocess.run([*real_upload, *arguments]).returncode

    orders = Orders.model_validate_json((folder / _ORDERS).read_bytes())
    interpolates = not _is_on("no-interpolation", "BUILDKITE_PIPELINE_NO_INTERPOLATION", flags)
    pipeline, receipt = _audited(pipeline, orders, interpolates)
    # A generator may upload the same steps twice on purpose, so the two have their own records.
    nth = sum(earlier.fingerprint == receipt.fingerprint for earlier in _receipts(folder))
    record_key = f"{orders.record_key}:{receipt.fingerprint}:{nth}"
    if agent.was_uploaded(record_key):
        inform("This build already has these steps, so they are not uploaded again.")
        receipt.is_a_repeat = True
    elif status := subprocess.run([*real_upload, *flags], input=pipeline).returncode:
        return status
    else:
        agent.record_upload(record_key, receipt.warnings)
    with (folder / _RECEIPTS).open("ab", buffering=0) as file:
        file.write(receipt.model_dump_json().encode() + b"\n")
    return 0


def _flags_and_files(arguments: list[str]) -> tuple[list[str], list[str]]:
    flags = []
    files = []
    is_a_value = False
    for argument in arguments:
        is_a_flag = argument.startswith("-")
        if is_a_flag or is_a_value:
            flags.append(argument)
        else:
            files.append(argument)
        is_a_value = is_a_flag and argument.lstrip("-") in _TAKE_A_VALUE
    return flags, files


def _is_on(flag: str, variable: str, flags: list[str]) -> bool:
    value = os.environ.get(variable, "")
    for given in flags:
        name, _, stated = given.lstrip("-").partition("=")
        if name == flag:
            value = stated or "true"
    return value.lower() in _TRUE


def _pipeline_in(files: list[str]) -> bytes | None:
    """What the agent would send. It is None unless the call means exactly one pipeline that can be read."""
    # A terminal and /dev/null are character devices. A pipe and a file are not.
    if not files and sys.stdin is not None and not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode):
        return sys.stdin.buffer.read()
    defaults = [Path(name + suffix) for name, suffix in product(_DEFAULT_NAMES, _DEFAULT_SUFFIXES)]
    paths = list(map(Path, files)) or list(filter(Path.is_file, defaults))
    try:
        return paths[0].read_bytes() if len(paths) == 1 else None
    except OSError:
        return None


def _audited(pipeline: bytes, orders: Orders, interpolates: bool) -> tuple[bytes, Receipt]:
    receipt = Receipt(fingerprint=hashlib.sha256(pipeline).hexdigest()[:16])
    try:
        upload = read_upload(pipeline.decode())
        receipt.fingerprint = fingerprint(upload)
        expected = {}
        for step in upload.steps:
            source = _source_of(step, upload, orders.sharded)
            receipt.keys.append(source.key if source else step.key)
            if source and can_be_waited_for(step, upload):
                expected[step] = _as_generated(source.expected, step)
            elif source:
                receipt.warnings.append(f"`{source.key}` is not audited: the generator changed its jobs' keys.")
        if expected:
            readable = _with_evidence(expected, receipt.warnings)
            audited = add_audits(upload, readable, step_from_text(orders.audit_template))
            pipeline = as_yaml(with_one_runtime(audited, orders.runtime, "$$" if interpolates else "$")).encode()
        if expected and interpolates != orders.interpolates:
            receipt.warnings.append(
                "The shards will fail: the generator and the plugin disagree on `no-interpolation`. Set it for both."
            )
    except Exception as error:  # Whatever went wrong, the agent may still take the pipeline.
        if orders.sharded:
            receipt.warnings.append(f"An upload went as it was, so no shard in it is audited: {cause_of(error)}")
    return pipeline, receipt


def _with_evidence(expected: dict[Step, Expected], warnings: list[str]) -> dict[Step, Expected]:
    """The steps of which an audit could read something. With no token it has only their manifests."""
    if os.environ.get(TOKEN_VARIABLE, "").strip():
        return expected
    readable = {step: each for step, each in expected.items() if each.manifests}
    if left_out := len(expected) - len(readable):
        steps = plural(left_out, "sharded step")
        warnings.append(f"Not audited: {steps}. That takes the job logs, and this job has no {TOKEN_VARIABLE}.")
    return readable


def _source_of(step: Step, upload: PipelineFile, sharded: list[ShardedStep]) -> ShardedStep | None:
    """The sharded step that this one was made from. A generator may rename it, or make several of it."""
    by_key = {source.key: source for source in sharded}
    by_key |= {source.generated_key: source for source in sharded if source.generated_key}
    if step.key in by_key:
        return by_key[step.key]
    # One step's commands may all be among another's, so the source with the most marks wins.
    text = text_to_find_marks_in(step, upload)
    fitting = [source for source in sharded if all(mark in text for mark in source.marks)]
    return max(fitting, key=lambda source: len(source.marks), default=None)


def _as_generated(planned: Expected, step: Step) -> Expected:
    # Manifests are uploaded only from a step in which we can still see the commands that leave them.
    manifests = planned.manifests and step.leaves_manifests
    changes = {"manifests": manifests, "keys": step.keys, "may_fail_softly": step.may_fail_softly}
    return planned.model_copy(update=changes)
