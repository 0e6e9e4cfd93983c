"""Gives the reports that a step uploads a name for each shard, so that no artifact overwrites another."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .job import Job

# Those of --junitxml, pytest-html, pytest-reportlog, pytest-json-report and --log-file.
_OPTIONS = ("xmlpath", "htmlpath", "report_log", "json_report_file", "log_file")


def rename(job: Job, config: Any) -> None:
    for option in _OPTIONS:
        given = getattr(config.option, option, None)
        if option == "log_file" and not given and hasattr(config.option, option):
            given = config.getini(option)
        if given and _is_uploaded(job, config, str(given)):
            path = Path(given)
            setattr(config.option, option, str(path.with_name(f"{path.stem}-shard{job.shard}{path.suffix}")))


def _is_uploaded(job: Job, config: Any, given: str) -> bool:
    path = (config.invocation_params.dir / Path(os.path.expandvars(given)).expanduser()).resolve()
    for report in job.command.get("reports", []):
        if path == (job.root / report).resolve():
            return True
        # A container may have the checkout at any path.
        if job.root not in path.parents and fnmatchcase(str(path), f"*/{Path(report)}"):
            return True
    return False
