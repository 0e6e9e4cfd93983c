"""Loads `--timings`: stores and importable files."""

import sys
from collections.abc import Sequence
from pathlib import Path

from shardplan.config import STORE_PATH
from shardplan.files import read_chunks
from shardplan.formats import vllm_timings
from shardplan.formats.importer import Imported, Importer
from shardplan.formats.manifest import is_manifest
from shardplan.history.store import Store, is_store_file, merged, read_file
from shardplan.model.job import Job


def load_timings(paths: Sequence[Path], importer: Importer) -> list[Job]:
    """With no paths, the default store is read, if there is one."""
    if not paths and Store(STORE_PATH).exists():
        paths = [STORE_PATH]
    jobs = []
    for path in paths:
        jobs += read_source(path, importer).jobs
    return merged(jobs)


def read_source(path: Path, importer: Importer) -> Imported:
    if path.is_dir():
        if Store(path).files():
            return Imported("store", Store(path).jobs())
        return _read_folder(path, importer)
    if is_store_file(path):
        return Imported("store", read_file(path))
    return importer.read(path)


def _read_folder(folder: Path, importer: Importer) -> Imported:
    """Manifests and vLLM's timings come by the folder, since there is one for each job or step."""
    kind = "manifests"
    jobs = []
    for path in sorted(folder.glob("*.json")):
        head = next(read_chunks(path, sys.maxsize), b"")
        if is_manifest(head):
            jobs += importer.read(path).jobs
        elif vllm_timings.starts_a_reply(head):
            kind = vllm_timings.FORMAT.name
            jobs += importer.read(path).jobs
    return Imported(kind, jobs)
