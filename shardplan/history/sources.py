"""Loads `--timings`: stores and importable files."""

import sys
from collections.abc import Sequence
from pathlib import Path

from shardplan.config import STORE_PATH
from shardplan.errors import InputError
from shardplan.files import read_chunks
from shardplan.history.exclusions import Exclusion
from shardplan.history.formats import vllm_timings
from shardplan.history.formats.claims_record import is_claims_record
from shardplan.history.formats.importer import Imported, Importer
from shardplan.history.formats.manifest import is_manifest
from shardplan.history.store import Store
from shardplan.history.store_text import SUFFIX, is_store_file, read_header
from shardplan.history.stored_history import Record, StoredHistory
from shardplan.history.stored_step import FOLDER_SUFFIX, StoredStep
from shardplan.model import Job


def load_timings(paths: Sequence[Path], importer: Importer) -> list[Job]:
    return load_history(paths, importer).jobs


def load_history(paths: Sequence[Path], importer: Importer, exclusions: Sequence[Exclusion] = ()) -> StoredHistory:
    """With no paths, the default store is read, if there is one."""
    if not paths and Store(STORE_PATH).exists():
        paths = [STORE_PATH]
    records: list[Record] = []
    for path in paths:
        records += _stored_steps(path) or _import(path, importer).jobs
    return StoredHistory(records, exclusions, importer.warn)


def read_source(path: Path, importer: Importer) -> Imported:
    steps = _stored_steps(path)
    if not steps:
        return _import(path, importer)
    jobs = []
    for stored in steps:
        jobs += stored.jobs()
    return Imported("store", jobs)


def _stored_steps(path: Path) -> list[StoredStep]:
    """The steps of a store, or the one whose file or folder this is. Any other path has none."""
    if path.suffix == FOLDER_SUFFIX and path.with_suffix(SUFFIX).is_file():
        path = path.with_suffix(SUFFIX)
    if path.is_dir():
        return Store(path).steps()
    if not is_store_file(path):
        return []
    header = read_header(path)
    stored = StoredStep(header.step, path)
    if header.format > 1 and not stored.folder.exists() and not stored.conflict() and not stored.outlines():
        hint = f"Keep it beside its folder {stored.folder.name}, or name the whole store."
        raise InputError("names a step, but holds none of its builds", place=path, hint=hint)
    return [stored]


def _import(path: Path, importer: Importer) -> Imported:
    if path.is_dir():
        return _read_folder(path, importer)
    return importer.read(path)


def _read_folder(folder: Path, importer: Importer) -> Imported:
    """Manifests and vLLM's timings come by the folder, since there is one for each job or step."""
    kind = "manifests"
    jobs = []
    for path in sorted(folder.glob("*.json")):
        head = next(read_chunks(path, sys.maxsize), b"")
        if is_manifest(head) or is_claims_record(head):
            jobs += importer.read(path).jobs
        elif vllm_timings.starts_a_reply(head):
            kind = vllm_timings.FORMAT.name
            jobs += importer.read(path).jobs
    return Imported(kind, jobs)
