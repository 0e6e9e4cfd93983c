"""Makes `coverage report` and the like do nothing on a shard, since the follow-up job runs them on all the data.

start.sh copies this part alone to `sitecustomize.py`, so that it reaches every Python that the runtime reaches.
"""

from __future__ import annotations

import json
import sys
from importlib import machinery, util
from pathlib import Path

_COVERAGE_REPORTS = ("annotate", "html", "json", "lcov", "report", "xml")
_OWN_FOLDER = Path(__file__).parent


class _StopAtCoverage:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "coverage.cmdline" and _saves_coverage():
            print(
                f"shardplan: `coverage {sys.argv[1]}` is left to the job that has every shard's data.", file=sys.stderr
            )
            raise SystemExit(0)


def _saves_coverage() -> bool:
    folder = _OWN_FOLDER.parent
    command = (folder / "facts" / "command").read_text()
    plan = json.loads((folder / "plan.json").read_bytes())
    return any(entry["id"] == command and entry.get("coverage") for entry in plan["commands"])


def _run_the_sitecustomize_behind_this() -> None:
    others = [entry for entry in sys.path if Path(entry) != _OWN_FOLDER]
    spec = machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    if len(sys.argv) > 1 and sys.argv[1] in _COVERAGE_REPORTS:
        sys.meta_path.insert(0, _StopAtCoverage)
    _run_the_sitecustomize_behind_this()
