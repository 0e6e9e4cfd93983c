"""The manifests that the pytest plugin writes, as files and into logs."""

import re
import zlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator

from shardplan.errors import InputError
from shardplan.files import MIB
from shardplan.ingest.json_text import parse_json
from shardplan.model.frozen_plan import PlannedCommand
from shardplan.model.job import MAX_SECONDS, Job, Run, State
from shardplan.model.names import command_id
from shardplan.runners.ids import file_of
from shardplan.runtime.plans import FORMAT, unpacked
from shardplan.schema import first_fault

MAX_BYTES = 256 * MIB
Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS, allow_inf_nan=False)]


class Manifest(BaseModel):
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
    began: Annotated[float, Field(ge=0, le=2e11)]
    versions: dict[str, str] = {}
    collected: bool = False
    exit_status: int | None = None  # None: pytest never finished
    seconds: Seconds | None = None
    startup_s: Seconds | None = None
    tests: dict[str, tuple[Literal["passed", "failed", "skipped", "not run"], Seconds]] = {}
    own_files: list[str] = []
    left_files: list[str] = []
    left_tests: dict[str, int] = {}  # an id, or a function with its number of cases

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
        return "passed" if self.exit_status == 0 else "canceled" if self.exit_status is None else "failed"


def is_manifest(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", head)) and b'"shardplan_manifest"' in head


def read_manifest(text: str, place: str) -> Manifest:
    data: Any = parse_json(text, place)
    version = data.get("shardplan_manifest") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"has format {version}, from a newer shardplan", place=place, hint="Upgrade shardplan.")
    try:
        return Manifest.model_validate(data)
    except ValidationError as error:
        message = f"is not a whole manifest ({first_fault(error)[1][:200]})"
        raise InputError(message, place=f"{place}:1", hint="Download it again.") from error


def manifests_in(lines: Iterable[str], place: str) -> list[Manifest]:
    """A line holds its offset, the total length and a piece. A manifest with a piece missing is left out."""
    found, pieces, length = [], list[str](), 0
    for line in lines:
        piece = re.match(r"shardplan-manifest (\d{1,9}) (\d{1,9}) ([\w=-]+)", line)
        if piece and piece[1] == "0":
            pieces, length = [], 0
        if piece and int(piece[1]) == length:
            pieces.append(piece[3])
            length += len(piece[3])
            try:
                if length == int(piece[2]):
                    found.append(read_manifest(unpacked("".join(pieces), MAX_BYTES).decode(), place))
            except (ValueError, zlib.error):
                continue
    return found


def job_of(manifest: Manifest, step: str, build: str) -> Job:
    planned = manifest.planned
    run = Run(planned.command, planned.nth, manifest.state, manifest.seconds, partial=len(planned.shards) > 1)
    _fill(run, manifest)
    # A file that was cut is a sample only once all of its parts are in.
    shards = len(planned.shards) if manifest.left_tests else None
    job = Job(step, build, manifest.run, manifest.shard, shards, manifest.queue, manifest.state, source="manifest")
    job.versions, job.runs = manifest.versions, [run]
    return job


def add_manifests(job: Job, manifests: Iterable[Manifest]) -> None:
    """Their times per test are more exact than a log's."""
    for manifest in manifests:
        job.versions |= manifest.versions
        run = next(
            (run for run in job.runs if run.command and command_id(run.command, run.nth) == manifest.command), None
        )
        if run is None:
            job.runs += job_of(manifest, job.step, job.build).runs
        elif manifest.exit_status is not None:
            _fill(run, manifest)


def _fill(run: Run, manifest: Manifest) -> None:
    total = sum(seconds for _, seconds in manifest.tests.values())
    available = (manifest.seconds or total) - (manifest.startup_s or 0)
    scale = max(available, 0) / total if total > available and total else 1.0  # xdist runs tests side by side
    run.tests, run.failed = {}, {}
    for name, (outcome, seconds) in manifest.tests.items():
        if outcome == "not run":
            run.failed[file_of(name)] = 0.0
        else:
            (run.failed if outcome == "failed" else run.tests)[name] = round(seconds * scale, 6)
    if run.seconds is not None and run.state == "passed" and manifest.tests:
        run.startup_s = round(max(run.seconds - total * scale, 0.0), 3)
