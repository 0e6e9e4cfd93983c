"""Runs shardplan as it would be if a contributor had added one module to one of its packages."""

import subprocess
import sys

from tests.harness import REPOSITORY, with_our_python

_MAIN = """
import importlib, sys
importlib.import_module(sys.argv.pop(1)).__path__.append(sys.argv.pop(1))
from shardplan.cli.main import main
main()
"""


def run_with_module(project, package, source, *arguments, status=0):
    """It gets a process of its own, since a package's members are found once."""
    module = project.write(f"../added/{package}/toy.py", source)
    done = subprocess.run(
        [sys.executable, "-c", _MAIN, package, module.parent, *map(str, arguments)],
        cwd=project.root,
        env=with_our_python(PYTHONPATH=REPOSITORY),
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
