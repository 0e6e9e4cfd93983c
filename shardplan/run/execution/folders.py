"""The job's folders. Their absolute paths differ between agents, so none may reach what jobs must agree on."""

import os
from pathlib import Path

from shardplan.runtime.plans import MANIFEST_FOLDER


def job_root() -> Path:
    """Where the job started. Outside Buildkite, or in a container with other paths, that is the current folder."""
    checkout = os.environ.get("BUILDKITE_BUILD_CHECKOUT_PATH")
    if checkout and Path.cwd().is_relative_to(Path(checkout).resolve()):
        return Path(checkout).resolve()
    return Path.cwd()


def manifest_folder() -> Path:
    return Path(os.environ.get("SHARDPLAN_MANIFEST_DIR") or job_root() / MANIFEST_FOLDER)


def relative_prefixes() -> dict[str, str]:
    """The ways in which an absolute path into the checkout can begin, longest first, and what each is from here."""
    here = Path.cwd()
    prefixes = {}
    levels_up = len(here.relative_to(job_root()).parts)
    for spelling in (here, Path(os.environ.get("PWD", here))):  # The shell's spelling keeps symlinks.
        for level, folder in enumerate([spelling, *spelling.parents][: levels_up + 1]):
            if folder.is_absolute() and folder.resolve() == (here / ("../" * level)).resolve():
                prefixes[os.path.join(folder, "")] = "../" * level  # noqa: PTH118
    return {prefix: prefixes[prefix] for prefix in sorted(prefixes, key=len, reverse=True)}
