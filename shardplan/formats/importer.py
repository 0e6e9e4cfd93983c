"""Reads any importable file. Its kind is told by its content, never by its name."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import chain
from pathlib import Path

from shardplan.config import Settings
from shardplan.dialects.job_script import script_of
from shardplan.errors import InputError
from shardplan.files import MIB, decode_as_saved, read_chunks
from shardplan.formats.csv_table import find_header, read_table
from shardplan.formats.junit import read_junit
from shardplan.formats.manifest import Manifest, add_manifests, is_manifest, job_of, manifests_in, read_manifest
from shardplan.ingest.json_text import parse_json, read_json_report
from shardplan.ingest.log import MAX_LOG_BYTES, Log, is_log_reply, scan_log, unwrapped_reply
from shardplan.ingest.log_job import echoed_script, fill_from_log, state_of
from shardplan.ingest.log_lines import has_timestamps
from shardplan.ingest.log_spans import fits
from shardplan.model.job import Job, Run
from shardplan.model.names import command_name
from shardplan.model.step import Step

MAX_REPORT_BYTES = 256 * MIB
_KINDS = (
    "a Buildkite job log, JUnit XML, .test_durations, test-collector JSON, a manifest, or CSV with `unit` and `seconds`"
)


@dataclass
class Importer:
    """`step` and `build` name whatever names none itself. `steps` are those of the pipelines here."""

    step: str = ""
    build: str = ""
    steps: Sequence[Step] = ()
    settings: Settings = field(default_factory=Settings)
    warn: Callable[[str], None] = lambda _: None
    _unnumbered: dict[str, tuple[str, set[tuple[int, str]]]] = field(default_factory=dict)

    def read(self, path: Path) -> tuple[str, list[Job]]:
        """The file's kind and its records."""
        chunks = read_chunks(path, MAX_LOG_BYTES)
        head = next(chunks, b"")
        text = decode_as_saved(head[:65536]).lstrip()
        if not text:
            raise InputError("is empty", place=path, hint=f"Name {_KINDS}.")
        is_table = find_header(text) is not None
        if is_log_reply(head) or (not is_table and has_timestamps(head) and not text.startswith(("<", "{"))):
            return "job log", [self._read_log(path, unwrapped_reply(head, chain([head], chunks), path))]
        if not is_table and not text.startswith(("<", "{", "[")):
            raise _unknown_kind(path, text)
        data = _whole(path, chain([head], chunks))
        digest = hashlib.sha256(data.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf")).hexdigest()[:12]
        if text.startswith("<"):
            return "JUnit", self._of_run(read_junit([data.lstrip()], str(path)), digest, "junit")
        text = decode_as_saved(data)
        if is_manifest(head):
            manifest = read_manifest(text, str(path))
            return "manifest", [job_of(manifest, self.step or manifest.step, self.build or self._build_of(manifest))]
        if is_table and not re.match(r'\s*(\{|\[\s*[\[{"\]])', text):
            jobs = read_table(text, str(path), self.build or f"import-{digest}")
            for job in jobs:
                job.step = job.step or self.step
            return "CSV", jobs
        return "JSON report", self._of_run(
            read_json_report(parse_json(text, str(path)), text, str(path)), digest, "json"
        )

    def _build_of(self, manifest: Manifest) -> str:
        """Manifests from outside Buildkite are one build until a shard comes again."""
        name, seen = self._unnumbered.get(manifest.plan, ("", set()))
        if not name or (manifest.shard, manifest.command) in seen:
            name, seen = self._unnumbered[manifest.plan] = _iso(manifest.began), set()
        seen.add((manifest.shard, manifest.command))
        return manifest.build or name

    def _of_run(self, run: Run, digest: str, source: str) -> list[Job]:
        job = Job(self.step, self.build or f"import-{digest}", digest, source=source, runs=[run])
        job.state = "failed" if run.failed else "passed"
        return [job] if run.tests or run.failed else []

    def _read_log(self, path: Path, chunks: Iterable[bytes]) -> Job:
        log = scan_log(chunks, path)
        if log.first is None:
            raise _no_timestamps(path)
        began = _iso(log.first)
        numbered = re.search(r"_build_(\d+)_", path.name)  # as Buildkite names a download
        key = self.step or self.step_that_ran(log)
        job = Job(key, self.build or (numbered[1] if numbered else began), began, state=state_of(log), source="log")
        settings = self.settings.for_step(key)
        local = [step for step in self.steps if step.key == key]
        echoed = echoed_script(log, local[0].count if local else None, settings)
        fill_from_log(job, log, [echoed, *map(script_of, local)], settings)
        add_manifests(job, manifests_in(log.manifest_lines, str(path)))
        job.job += "".join(f" {run.seconds}" for run in job.runs[:1])  # two jobs can start in one millisecond
        if job.state == "canceled" and not log.state:
            self.warn(f"{path}: the log is cut off, or its job was stopped; its last command is no sample")
        if not job.runs:
            self.warn(f"{path}: shows no test command, so only its wall time is kept")
        return job

    def step_that_ran(self, log: Log) -> str:
        """Its key, if only one step here can have."""
        echoed = {command_name(c.text) for c in echoed_script(log, None, self.settings.for_step("")).commands}
        heads = [step for step in self.steps if step.tests and not step.inherits_commands]
        able = [step for step in heads if all(command_name(test.text) in echoed for test in step.tests)]
        able = able or [step for step in heads if (log.headers or log.sessions) and fits(script_of(step), log)]
        return able[0].key if len(able) == 1 else ""


def _iso(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(min(epoch_seconds, 2e11), timezone.utc).isoformat(timespec="milliseconds")


def _whole(path: Path, chunks: Iterator[bytes]) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if max(len(data), path.stat().st_size) > MAX_REPORT_BYTES:
            raise InputError(f"is larger than the limit of {MAX_REPORT_BYTES // MIB} MiB", place=path, hint="Split it.")
    return bytes(data)


def _no_timestamps(path: Path) -> InputError:
    hint = "Download the raw log from Buildkite, or use `shardplan fetch`; text copied from the page has none."
    return InputError("is a log with no timestamps", place=path, hint=hint)


def _unknown_kind(path: Path, text: str) -> InputError:
    if re.search(r"(?m)^(~~~ |\+\+\+ )|= test session starts =", text):
        return _no_timestamps(path)
    if text.startswith(("PK\x03\x04", "\x1f")):
        return InputError("is compressed, or a workbook", place=path, hint="Unpack it, or save it as CSV.")
    return InputError("has no header or content that we know", place=f"{path}:1", hint=f"Name {_KINDS}.")
