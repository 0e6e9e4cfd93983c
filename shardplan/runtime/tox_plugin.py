"""Adds the runtime to the variables that the project gives each tox environment. It serves tox 3 and 4."""

from __future__ import annotations

import os
import sys
from typing import Any

from .environment import IMPORT_FOLDER, hide_from_tests, switched_on


def tox_before_run_commands(tox_env: Any) -> None:
    tox_env.conf["set_env"].update(switched_on(tox_env.environment_variables))


def tox_runtest_pre(venv: Any) -> None:
    config = venv.envconfig
    variables = {name: os.environ[name] for name in config.passenv if name in os.environ}
    for name in ("PYTHONPATH", "PYTEST_PLUGINS"):
        if name in config.setenv:
            variables[name] = config.setenv[name]
    for name, value in switched_on(variables).items():
        config.setenv[name] = value


if __name__ == "shardplan_tox":
    import pluggy

    for _tox_hook in (tox_before_run_commands, tox_runtest_pre):
        pluggy.HookimplMarker("tox")(_tox_hook, optionalhook=True)
    if any((IMPORT_FOLDER.parent / "route").glob("PY*")):
        hide_from_tests()  # tox's own configuration reads the variables.
        sys.path.append(str(IMPORT_FOLDER))
