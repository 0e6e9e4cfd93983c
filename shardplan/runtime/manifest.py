"""Saves a manifest. finish.sh runs this module to complete that of a session that died."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from .job import Job, file_name, write
from .plans import packed

_LOG_LINE_LENGTH = 4000  # As in format 1.


def save(job: Job, stem: Path, manifest: dict[str, Any]) -> None:
    text = json.dumps(manifest) + "\n"
    name = file_name(*(manifest[key] for key in ("step", "shard", "command", "session", "job", "retry"))) + ".json"
    write(stem.with_suffix(".json"), text)
    write(stem.with_suffix(".log"), log_lines(manifest))
    write(job.folder / "manifests" / name, text)
    # finish.sh makes this copy too, since a container cannot. But a job that is killed never gets there.
    with suppress(OSError):
        write(Path(job.facts["manifests"], name), text)


def log_lines(manifest: dict[str, Any]) -> str:
    text = packed(manifest)
    offsets = range(0, len(text), _LOG_LINE_LENGTH)
    return "".join(f"shardplan-manifest {at} {len(text)} {text[at : at + _LOG_LINE_LENGTH]}\n" for at in offsets)


def complete(stem: Path) -> None:
    manifest = json.loads(stem.with_suffix(".json").read_text())
    for line in stem.with_suffix(".journal").read_text().splitlines():
        with suppress(ValueError):  # The last line may be cut short.
            name, result = json.loads(line)
            manifest["tests"][name] = result
    if "held" in manifest:
        from .share.holdings import Holdings

        Holdings(stem).fill_in(manifest)
    save(Job(stem.absolute().parent.parent), stem, manifest)


if __name__ == "__main__":
    complete(Path(sys.argv[1]))
