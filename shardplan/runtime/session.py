"""One run of pytest, and the features that it has beyond the core."""

from __future__ import annotations

import inspect
import itertools
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .job import Job
from .ownership import digested
from .plans import digest_of

if TYPE_CHECKING:
    from .selection import Part


class Session:
    """Under xdist, the controller and each worker have one, with the same number, key and files."""

    def __init__(self, config: Any, job: Job) -> None:
        self.config = config
        self.job = job
        self.is_worker = hasattr(config, "workerinput")
        self.rank = 0
        self.rank_count = 1
        self.features: list[Feature] = []
        self.fault = ""  # Why no test may run.
        self.found: dict[str, Any] = {}  # What was collected, once the recorder has read it.
        self.number = 0
        self.key = ""  # Names the same session on every shard.

    def take_a_number(self) -> None:
        """Sessions may start side by side, and the ranks of one launch get one key."""
        self.number = self._take_next("{:04}.claim")
        digest = digest_of(self._selection())
        occurrence = self._take_next(f"{digest}-{self.rank}-{{}}.key")
        self.key = f"{digest}-{occurrence}"

    def file(self, suffix: str) -> Path:
        return self.job.sessions / f"{self.number:04}{suffix}"

    def folder(self) -> str:
        """Where pytest started, from where the command did."""
        return self._relative(self.config.invocation_params.dir, Path(self.job.facts["directory"]))

    def is_rerun(self) -> bool:
        return any(getattr(self.config.option, name, False) for name in ("lf", "stepwise", "stepwise_skip"))

    def name_of(self, nodeid: str) -> str:
        """The manifest's name for a test. A plugin may add one after collection."""
        return self.found.get("names", {}).get(nodeid) or digested(nodeid)

    def checkout_of(self, file: Path) -> Path | None:
        """The project's folder that holds a file. None for an installed package, even in an environment within it."""
        for root in (self.job.root, self.config.rootpath):
            if root in file.parents:
                between = [folder for folder in file.parents if root in folder.parents]
                return None if any(map(_holds_installed_packages, between)) else root
        return None

    def _take_next(self, pattern: str) -> int:
        for number in itertools.count(1):
            with suppress(FileExistsError):
                (self.job.sessions / pattern.format(number)).touch(exist_ok=False)
                break
        return number

    def _selection(self) -> list[Any]:
        """What tells this session from the command's others, in words that are the same on every agent."""
        paths = []
        for argument in self.config.args:
            file, _, inside = str(argument).partition("::")
            if Path(file).is_absolute():
                file = self._relative(Path(file), self.job.root) or Path(file).name
            paths.append([file, inside])
        options = self.config.option
        wrappers = [os.environ.get(name) for name in ("TOX_ENV_NAME", "NOX_CURRENT_SESSION")]
        selection = [self.folder(), sorted(paths), options.keyword, options.markexpr, self.is_rerun(), wrappers]
        # if ranks
        if self.rank_count > 1:
            selection.append(self.rank_count)  # The same tests may run again on another number of ranks.
        # end
        return selection

    def _relative(self, path: Path, start: Path) -> str:
        """Empty for a path outside the job's folder, whose name may be random."""
        path = path.resolve()
        return os.path.relpath(path, start) if path.is_relative_to(self.job.root) else ""


def _holds_installed_packages(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def file_of_hook(hook: Any) -> Path:
    code = getattr(inspect.unwrap(hook.function), "__code__", None)
    return Path(code.co_filename if code else "")


class Feature:
    """The core calls these methods of every subclass. Each is also a pytest plugin, from when the session starts."""

    @staticmethod
    def is_needed(session: Session) -> bool:
        return not session.job.combines

    def __init__(self, session: Session) -> None:
        """Other plugins have yet to read their options. It may raise JobError."""
        self.session = session
        self.job = session.job
        self.config = session.config

    def start(self) -> None:
        """pytest is configured, and the session has its number."""

    def before_pick(self, part: Part) -> None:
        """It may change the tests' units, or force some to run here. It may raise JobError."""

    def after_pick(self, part: Part, found: dict[str, Any]) -> None:
        """It may add to what is saved of the collection."""

    def add_to_manifest(self, manifest: dict[str, Any]) -> None:
        """The manifest is about to be saved. Like `finish`, this is not called in an xdist worker."""

    def finish(self) -> None:
        """The session has ended. This may be called twice."""
