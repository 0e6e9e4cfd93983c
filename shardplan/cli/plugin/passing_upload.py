"""What a generator's `buildkite-agent pipeline upload` runs: it adds the audits, and uploads at most once a build."""

import hashlib
import subprocess
import sys
from pathlib import Path
from typing import Any

from shardplan.cli.plugin.audit import expecting
from shardplan.cli.plugin.stand_in import Orders, Receipt, ShardedStep, add_receipt, read_orders, read_receipts
from shardplan.cli.plugin.upload_call import UploadCall
from shardplan.cli.plugin.uploading import cause_of, record_upload, was_uploaded
from shardplan.errors import ServiceError
from shardplan.model import Step
from shardplan.pipeline import (
    PipelineFile,
    can_be_waited_for,
    fingerprint,
    read_upload,
    step_from_text,
    text_to_find_marks_in,
    with_audits,
)
from shardplan.text import inform, warn


def main() -> None:
    agent, folder, *arguments = sys.argv[1:]
    try:
        sys.exit(_upload([agent, "pipeline", "upload"], Path(folder), arguments))
    except ServiceError as error:
        warn(error.with_hint(), prefix="error")
        sys.exit(error.exit_code)


def _upload(real_upload: list[str], folder: Path, arguments: list[str]) -> int:
    call = UploadCall.parse(arguments)
    pipeline = None if call.sends_nothing else call.read()
    if pipeline is None:
        return subprocess.run([*real_upload, *arguments]).returncode

    orders = read_orders(folder)
    pipeline, receipt = _audited(pipeline, orders, call)
    # A generator may upload the same steps twice on purpose, so the two have their own records.
    nth = sum(earlier.fingerprint == receipt.fingerprint for earlier in read_receipts(folder))
    record_key = f"{orders.record_key}:{receipt.fingerprint}:{nth}"
    if was_uploaded(record_key):
        inform("This build already has these steps, so they are not uploaded again.")
        receipt.is_a_repeat = True
    elif status := subprocess.run([*real_upload, *call.flags], input=pipeline).returncode:
        return status
    else:
        record_upload(record_key, receipt.warnings)
    add_receipt(folder, receipt)
    return 0


def _audited(pipeline: bytes, orders: Orders, call: UploadCall) -> tuple[bytes, Receipt]:
    receipt = Receipt(fingerprint=hashlib.sha256(pipeline).hexdigest()[:16])
    try:
        upload = read_upload(pipeline.decode())
        receipt.fingerprint = fingerprint(upload)
        sources = _sources_of(upload, orders.sharded)
        receipt.keys = [sources[step].key if step in sources else step.key for step in upload.steps]
        for step in [step for step in sources if not can_be_waited_for(step, upload)]:
            receipt.warnings.append(f"`{sources.pop(step).key}` is not audited: the generator changed its jobs' keys.")
        if sources:
            pipeline = _with_audits(upload, sources, orders).encode()
        if sources and call.interpolates != orders.interpolates:
            receipt.warnings.append(
                "The shards will fail: the generator and the plugin disagree on `no-interpolation`. Set it for both."
            )
    except Exception as error:  # Whatever went wrong, the agent may still take the pipeline.
        if orders.sharded:
            receipt.warnings.append(f"An upload went as it was, so no shard in it is audited: {cause_of(error)}")
    return pipeline, receipt


def _sources_of(upload: PipelineFile, sharded: list[ShardedStep]) -> dict[Step, ShardedStep]:
    """Each uploaded step that was made from a sharded one. A generator may rename it, or make several of it."""
    by_key = {source.key: source for source in sharded}
    by_key |= {source.generated_key: source for source in sharded if source.generated_key}
    sources = {}
    for step in upload.steps:
        if source := by_key.get(step.key) or _source_by_marks(step, upload, sharded):
            sources[step] = source
    return sources


def _source_by_marks(step: Step, upload: PipelineFile, sharded: list[ShardedStep]) -> ShardedStep | None:
    """One step's commands may all be among another's, so the source with the most marks wins."""
    text = text_to_find_marks_in(step, upload)
    fitting = [source for source in sharded if all(mark in text for mark in source.marks)]
    return max(fitting, key=lambda source: len(source.marks), default=None)


def _with_audits(upload: PipelineFile, sources: dict[Step, ShardedStep], orders: Orders) -> str:
    def audit_step(steps: list[Step]) -> dict[str, Any]:
        expected = {}
        for step in steps:
            planned = sources[step].expected
            # Manifests are uploaded only from a step in which we can still see the commands that leave them.
            has_manifests = planned["manifests"] and step.leaves_manifests
            expected[step.key] = planned | {
                "manifests": has_manifests,
                "keys": step.keys,
                "may_fail_softly": step.may_fail_softly,
            }
        return expecting(step_from_text(orders.audit_step), expected)

    return with_audits(upload, list(sources), audit_step)
