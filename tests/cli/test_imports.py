"""A command waits only for the libraries that it uses."""

import subprocess
import sys

import pytest

LIBRARIES = {"numpy", "pydantic", "rich", "yaml"}
SELDOM_NEEDED = {"markupsafe", "psutil", "requests", "rich.progress", "shardplan.build", "shardplan.verify"}


@pytest.mark.parametrize(
    ("arguments", "used"),
    [(["--version"], set()), (["preflight", "--help"], {"pydantic"}), (["balance", "--budget", "20m"], LIBRARIES)],
)
def test_what_a_command_imports(example, arguments, used):
    command = [sys.executable, "-X", "importtime", "-m", "shardplan", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & (LIBRARIES | SELDOM_NEEDED) == used
