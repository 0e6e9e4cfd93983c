"""The claims record that each job of a shared step leaves. It times the commands that leave no manifest."""

import re

from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.job_records import read_record
from shardplan.history.formats.manifest import is_manifest, local_build
from shardplan.history.logs.claims import NEWEST_FORMAT, ClaimsRecord
from shardplan.history.logs.when import commit_in, day_at
from shardplan.model import Job, Run, State

_FORMAT_FIELD = "shardplan_claims"
_FILE_NAME = re.compile(r"-\d+-claims(-[\w-]+)?-\d+\.json$")


def is_claims_record(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", head)) and f'"{_FORMAT_FIELD}"'.encode() in head


def is_or_was_a_claims_record(file: TimingFile) -> bool:
    """One that is damaged at its start is known only by its name. To pass over it would make its job look lost."""
    return is_claims_record(file.head) or (bool(_FILE_NAME.search(file.path.name)) and not is_manifest(file.head))


def read_claims_record(text: str, place: str) -> ClaimsRecord:
    return read_record(
        text, place, ClaimsRecord, noun="claims record", format_field=_FORMAT_FIELD, newest_format=NEWEST_FORMAT
    )


def _recognise(file: TimingFile) -> bool:
    return is_claims_record(file.head)


def _read(file: TimingFile, context: Context) -> list[Job]:
    record = read_claims_record(file.text, file.name)
    runs = []
    for command in record.commands:
        claim = record.claims.get(command.id)
        if claim and claim.runs and not command.plugin:
            state: State = "passed" if claim.status == 0 else "failed"
            runs.append(Run(command.command, command.nth, state, claim.seconds))
    job = Job(
        step=context.step or record.step,
        build=context.build or record.build or local_build(context, record),
        job=f"claims {record.job or record.began} {record.retry}",
        shard=record.shard,
        shards=record.count,
        queue=record.queue,
        state="passed" if record.has_passed else "failed",
        shared_attempt=record.retry,
        commit=commit_in(record.commit),
        date=day_at(record.began),
        source="manifest",
        runs=runs,
    )
    return [job]


FORMAT = Format("claims record", "a claims record", precedence=51, recognise=_recognise, read=_read)
