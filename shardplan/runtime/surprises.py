"""Fails a job before its first test if the session has something that the plan did not know.

The planner has judged the checkout's hooks, and chosen the runtime's features, from what it could read.
"""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .environment import running_coverage
from .job import JobError, require
from .plans import digest_of
from .session import Feature, file_of_hook

if TYPE_CHECKING:
    from .selection import Part

_MAY_JUDGE = re.compile(
    r"pytest_(sessionfinish|terminal_summary|unconfigure|testnodedown|cmdline_main|collection|deselected|runtest\w+)\b"
    r"|atexit\.register|add_cleanup|testsfailed|get_location|get_file_basename"
    r"""|scope *= *["'](session|package)(?=[\s\S]*(yield|addfinalizer))"""
)
_COUNTS_RANKS = re.compile(r"(\w*WORLD_SIZE|PMI_SIZE|HOROVOD_SIZE|SLURM_STEP_NUM_TASKS)=([2-9]|[1-9]\d+)")


def possible_judges(source: str) -> Iterator[tuple[str, str]]:
    """The name and digest of each function, method or statement of a kind that could judge a whole session."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        statements = ast.parse(source).body
    lines = re.split(r"\r\n?|\n", source)
    for statement in statements:
        for node in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            code = "\n".join(line for line in lines[first - 1 : node.end_lineno] if not re.match(r"\s*(#|$)", line))
            if found := _MAY_JUDGE.search(code):
                yield getattr(node, "name", found[0]), digest_of(code)


class Surprises(Feature):
    def before_pick(self, part: Part) -> None:
        if running_coverage():
            require("coverage", "coverage.py measures this session")
        given = self.job.facts["rank_variables"].splitlines()
        for variable in map("=".join, os.environ.items()):
            if _COUNTS_RANKS.fullmatch(variable) and variable not in given:
                require("ranks", f"a launcher has set {variable}")
        if not self.job.runs_a_part:
            return
        if getattr(self.config.option, "lf", False) or (self.job.sessions / "failed").exists():
            require("reruns", "this session has --last-failed, or follows one that failed")
        for test in part.collected:
            if any(mark.name in ("dependency", "order", "run", "xdist_group") for mark in test.item.iter_markers()):
                require("ties", f"a mark in {test.path.name} ties tests together")
            if "syrupy" in sys.modules and "snapshot" in getattr(test.item, "fixturenames", ()):
                require("snapshots", f"{test.path.name} takes snapshots")
        self._refuse_a_limit_on_warnings()
        self._refuse_unknown_judges()

    def _refuse_a_limit_on_warnings(self) -> None:
        limit = getattr(self.config.option, "max_warnings", 0)  # An older pytest lacks the option.
        if int((self.config.getini("max_warnings") if limit is None else limit) or 0):
            why = "--max-warnings would be held against one shard's tests"
            raise JobError(f"{why}. List the command under `never_split`.")

    def _refuse_unknown_judges(self) -> None:
        # A module may hold only fixtures, and a hook may come from another module than its plugin.
        plugins = self.config.pluginmanager
        modules = [plugin for plugin in plugins.get_plugins() if isinstance(plugin, ModuleType)]
        files = {Path(getattr(module, "__file__", None) or "") for module in modules}
        for hook in vars(plugins.hook).values():
            files.update(map(file_of_hook, hook.get_hookimpls()))
        harmless = [f"*/{glob}" for glob in self.job.command.get("harmless_hooks", ())]
        for file in sorted(file for file in files if file.suffix == ".py" and file.is_file()):
            root = self.session.checkout_of(file)
            if root is None or any(fnmatchcase(str(file), glob) for glob in harmless):
                continue
            for name, digest in possible_judges(file.read_text(encoding="utf-8-sig", errors="replace")):
                is_known = digest in self.job.command.get("hooks", {})
                if not is_known and not any(fnmatchcase(f"{file}::{name}", glob) for glob in harmless):
                    raise JobError(
                        f"{file.relative_to(root)}::{name} could judge a whole session, and the plan does not know it "
                        "as it is now. Run `shardplan balance --write`. If that changes nothing, list the command "
                        "under `never_split`, or a hook that does no harm under `harmless_hooks`."
                    )
