import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from shardplan.run.gpus import VISIBILITY
from tests.run.machine import Machine


@pytest.fixture
def machine(project, tmp_path, monkeypatch):
    """It has no GPU until a test gives it some, whatever the real one has."""
    for name in (*VISIBILITY, "CUDA_DEVICE_ORDER", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("shardplan.run.slots._AMD_DRIVER", tmp_path / "kfd")
    monkeypatch.setattr("shardplan.run.gpus.find_spec", lambda name: None)
    (tmp_path / "runs").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "runs"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    machine = Machine(project, tmp_path)
    machine.nvidia_smi("")
    # A shell starts a background job with SIGINT ignored, and these tests may run in one.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield machine
    signal.signal(signal.SIGINT, previous)
