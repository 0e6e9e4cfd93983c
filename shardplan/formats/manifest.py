"""The manifests that the pytest plugin writes, as files and into logs."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError, model_validator

from shardplan.errors import InputError
from shardplan.formats.base import LATEST_EPOCH_SECONDS, MAX_REPORT_BYTES, Context, Format, TimingFile, iso_time
from shardplan.ingest.json_text import parse_json
from shardplan.model.frozen_plan import PlannedCommand
from shardplan.model.job import MAX_SECONDS, Job, Run, State
from shardplan.model.names import command_id
from shardplan.runners.ids import file_of
from shardplan.runtime import plans
from shardplan.schema import first_fault

_PIECE = re.compile(r"shardplan-manifest (?P<offset>\d{1,9}) (?P<total>\d{1,9}) (?P<text>[\w=-]+)")

Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS, allow_inf_nan=False)]


class Manifest(BaseModel):
    """What one pytest session ran on one shard, and what it left to the others."""

    run: str
    step: str
    build: str = ""
    job: str = ""
    retry: int = 0
    queue: str = ""
    shard: int
    count: Annotated[int, Field(ge=1, le=10_000)]
    plan: str
    command: str
    commands: list[PlannedCommand]
    began: Annotated[float, Field(ge=0, le=LATEST_EPOCH_SECONDS)]
    versions: dict[str, str] = {}
    collected: bool = False
    exit_status: int | None = None  # None where pytest never finished.
    seconds: Seconds | None = None
    startup_s: Seconds | None = None
    tests: dict[str, tuple[Literal["passed", "failed", "skipped", "not run"], Seconds]] = {}
    own_files: list[str] = []
    left_files: list[str] = []
    left_tests: dict[str, int] = {}  # Ids, and functions with their numbers of cases.

    @model_validator(mode="after")
    def _holds_its_command(self) -> "Manifest":
        if all(planned.id != self.command for planned in self.commands):
            raise ValueError("its command is not among its plan's")
        return self

    @property
    def planned(self) -> PlannedCommand:
        return next(planned for planned in self.commands if planned.id == self.command)

    @property
    def state(self) -> State:
        if self.exit_status is None:
            return "canceled"
        return "passed" if self.exit_status == 0 else "failed"


def is_manifest(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", head)) and b'"shardplan_manifest"' in head


def read_manifest(text: str, place: str) -> Manifest:
    data = parse_json(text, place)
    version = data.get("shardplan_manifest") if isinstance(data, dict) else None
    if isinstance(version, int) and version > plans.FORMAT:
        raise InputError(f"has format {version}, from a newer shardplan", place=place, hint="Upgrade shardplan.")
    try:
        return Manifest.model_validate(data)
    except ValidationError as error:
        message = f"is not a whole manifest ({first_fault(error)[1][:200]})"
        raise InputError(message, place=f"{place}:1", hint="Download it again.") from error


def manifests_in(lines: Iterable[str], place: str) -> list[Manifest]:
    """Joins the pieces that were printed into a log. A manifest with a piece missing or damaged is left out."""
    found = []
    pieces: list[str] = []
    length = 0
    for line in lines:
        piece = _PIECE.match(line)
        if not piece:
            continue
        if piece["offset"] == "0":
            pieces = []
            length = 0
        if int(piece["offset"]) != length:
            continue
        pieces.append(piece["text"])
        length += len(piece["text"])
        if length == int(piece["total"]) and (text := _unpacked("".join(pieces))) is not None:
            found.append(read_manifest(text, place))
    return found


def with_manifests(job: Job, manifests: Iterable[Manifest]) -> Job:
    """The job with its manifests' times for each test, which are more exact than a log's."""
    versions = dict(job.versions)
    runs = list(job.runs)
    for manifest in manifests:
        versions.update(manifest.versions)
        at = _position_of(manifest.command, runs)
        if at is None:
            runs.append(_run_of(manifest))
        elif manifest.exit_status is not None:
            runs[at] = _with_tests(runs[at], manifest)
    return replace(job, versions=versions, runs=runs)


def _unpacked(packed: str) -> str | None:
    try:
        return plans.unpacked(packed, MAX_REPORT_BYTES).decode()
    except (ValueError, zlib.error):
        return None


def _position_of(command: str, runs: list[Run]) -> int | None:
    for at, run in enumerate(runs):
        if run.command and command_id(run.command, run.nth) == command:
            return at
    return None


def _run_of(manifest: Manifest) -> Run:
    planned = manifest.planned
    run = Run(planned.command, planned.nth, manifest.state, manifest.seconds, partial=len(planned.shards) > 1)
    return _with_tests(run, manifest)


def _with_tests(run: Run, manifest: Manifest) -> Run:
    total = sum(seconds for _, seconds in manifest.tests.values())
    available = (manifest.seconds or total) - (manifest.startup_s or 0)
    scale = 1.0
    if total and total > available:
        # xdist runs tests side by side, so their times add up to more than the session took.
        scale = max(available, 0) / total
    passed = {}
    failed = {}
    for name, (outcome, seconds) in manifest.tests.items():
        if outcome == "not run":
            failed[file_of(name)] = 0.0  # What ran of this file is no sample of the whole.
        elif outcome == "failed":
            failed[name] = round(seconds * scale, 6)
        else:
            passed[name] = round(seconds * scale, 6)
    startup_s = run.startup_s
    if run.seconds is not None and run.state == "passed" and manifest.tests:
        startup_s = round(max(run.seconds - total * scale, 0.0), 3)
    return replace(run, tests=passed, failed=failed, startup_s=startup_s)


class _LocalBuild(NamedTuple):
    name: str
    sessions: set[tuple[int, str]]  # The shard and the command of each.


def _build_of(manifest: Manifest, context: Context) -> str:
    """Manifests from outside Buildkite name no build. Those of one plan are one build until a session comes again."""
    latest_by_plan: dict[str, _LocalBuild] = context.notes.setdefault(FORMAT.name, {})
    session = (manifest.shard, manifest.command)
    latest = latest_by_plan.get(manifest.plan)
    if latest is None or session in latest.sessions:
        latest = _LocalBuild(iso_time(manifest.began), set())
        latest_by_plan[manifest.plan] = latest
    latest.sessions.add(session)
    return manifest.build or latest.name


def _recognise(file: TimingFile) -> bool:
    return is_manifest(file.head)


def _read(file: TimingFile, context: Context) -> list[Job]:
    manifest = read_manifest(file.text, file.name)
    job = Job(
        step=context.step or manifest.step,
        build=context.build or _build_of(manifest, context),
        job=manifest.run,
        shard=manifest.shard,
        # A file that was cut is a sample only once all of its parts are in.
        shards=len(manifest.planned.shards) if manifest.left_tests else None,
        queue=manifest.queue,
        state=manifest.state,
        versions=manifest.versions,
        source="manifest",
        runs=[_run_of(manifest)],
    )
    return [job]


FORMAT = Format("manifest", "a manifest", precedence=50, recognise=_recognise, read=_read)
