"""Hands the runtime to xdist's workers, whose environment no longer has it."""

from __future__ import annotations

from typing import Any

import pytest

from .environment import IMPORT_FOLDER, PLUGIN
from .job import Session

WORKER_INPUT = "shardplan_runtime"

# This runs in a worker before its pytest starts. Once the package is imported, its modules need no sys.path.
_SWITCH_ON = """
import os, sys
sys.path.append({folder!r})
import shardplan_runtime
sys.path.pop()
os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, [os.environ.get("PYTEST_PLUGINS"), {plugin!r}]))
"""


class Workers:
    def __init__(self, session: Session) -> None:
        self.session = session

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist calls this for a worker that replaces a crashed one too."""
        node.gateway.remote_exec(_SWITCH_ON.format(folder=str(IMPORT_FOLDER), plugin=PLUGIN)).waitclose()
        node.workerinput[WORKER_INPUT] = {
            "number": self.session.number,
            "key": self.session.key,
            "stem": str(self.session.stem),
            "last_failed_no_failures": getattr(node.config.option, "last_failed_no_failures", None),
        }
