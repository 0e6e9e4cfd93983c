"""Gives the reports that a step uploads a name for each shard, so that no artifact overwrites another."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase
from pathlib import Path

from .session import Feature, Session

# Those of --junitxml, pytest-html, pytest-reportlog, pytest-json-report and --log-file.
_REPORT_OPTIONS = ("xmlpath", "htmlpath", "report_log", "json_report_file", "log_file")


class ReportNames(Feature):
    @staticmethod
    def is_needed(session: Session) -> bool:
        return bool(session.job.command.get("reports")) and not session.job.combines

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        options = self.config.option
        for option in _REPORT_OPTIONS:
            given = getattr(options, option, None)
            if option == "log_file" and not given and hasattr(options, option):
                given = self.config.getini(option)
            if given and self._is_uploaded(str(given)):
                path = Path(given)
                setattr(options, option, str(path.with_name(f"{path.stem}-shard{self.job.shard}{path.suffix}")))

    def _is_uploaded(self, given: str) -> bool:
        root = self.job.root
        path = (self.config.invocation_params.dir / Path(os.path.expandvars(given)).expanduser()).resolve()
        for report in self.job.command["reports"]:
            if path == (root / report).resolve():
                return True
            # A container may have the checkout at any path.
            if root not in path.parents and fnmatchcase(str(path), f"*/{Path(report)}"):
                return True
        return False
