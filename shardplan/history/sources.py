"""Loads `--timings`: stores and importable files."""

from collections.abc import Sequence
from pathlib import Path

from shardplan.config import STORE_PATH
from shardplan.files import MIB, decode_as_saved, read_bytes
from shardplan.history.store import Store, merged
from shardplan.ingest.table import read_table
from shardplan.model import Job


def load_timings(paths: Sequence[Path]) -> list[Job]:
    jobs: list[Job] = []
    for path in paths or ([STORE_PATH] if STORE_PATH.is_dir() else []):
        jobs += (
            Store(path).jobs()
            if path.is_dir()
            else read_table(decode_as_saved(read_bytes(path, 256 * MIB)), str(path), path.name)
        )
    return merged(jobs)
