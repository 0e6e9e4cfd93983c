"""Works out the new text of every file that some targets change, and shows or saves it."""

import difflib
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.model import Target, without_passwords
from shardplan.pipeline.delivery import completed
from shardplan.pipeline.forms.bundle import SHARING_SCRIPT, runtime_files
from shardplan.pipeline.forms.frozen_plan import FOLDER
from shardplan.pipeline.pipelines import Pipelines
from shardplan.pipeline.plan_files import PlanFiles, plans_named_in, plans_of
from shardplan.pipeline.reading.passwords import lines_with_a_password
from shardplan.pipeline.reading.steps import PipelineFile
from shardplan.pipeline.writing.named_jobs import write_targets

SideFiles = Mapping[Path, str | None]  # The new text of each that changes, or None to remove it.


@dataclass(frozen=True)
class Rewrite:
    before: PipelineFile
    after: PipelineFile
    plan_files: SideFiles

    @property
    def changed(self) -> bool:
        return self.after.text != self.before.text


def rewrite(pipelines: Pipelines, targets: Mapping[str, Target], *, in_place: bool = True) -> list[Rewrite]:
    """One result for each pipeline file. Without `in_place`, the plans that the files name stay as they are."""
    plan_files = PlanFiles()
    targets = completed(targets, pipelines)
    # The first result carries the runtime, so that it is saved before any step that needs it.
    runtime = _runtime_files(targets)
    results: list[Rewrite] = []
    for file in pipelines.files:
        edited = write_targets(file, targets, pipelines.settings)
        assert not edited.blocked, "a plan that an anchor blocks is not writable"
        wanted: dict[Path, str | None] = {}
        if in_place:
            wanted |= _plan_files(file, edited.file, targets, plan_files)
        if not results:
            wanted |= runtime
        results.append(
            Rewrite(file, edited.file, {path: text for path, text in wanted.items() if _differs(path, text)})
        )
    return results


def _runtime_files(targets: Mapping[str, Target]) -> dict[Path, str]:
    checked_in = [target for target in targets.values() if target.runtime and target.runtime.plan_file]
    if not checked_in:
        return {}
    # Another pipeline may share work, and all of the runtime must be of one release.
    sharing = any(target.is_shared for target in checked_in) or (FOLDER / SHARING_SCRIPT).exists()
    return {FOLDER / name: text for name, text in runtime_files(sharing=sharing).items()}


def _plan_files(
    before: PipelineFile, after: PipelineFile, targets: Mapping[str, Target], plan_files: PlanFiles
) -> SideFiles:
    """Each step's plan, and None for one that no pipeline loads any longer."""
    files: dict[Path, str | None] = {}
    still_loaded = plans_named_in(after.text)
    for step in before.steps:
        if step.key not in targets or step.inherits_commands:
            continue
        for path in plans_of(step) - still_loaded:
            if not plan_files.is_loaded_elsewhere(path, before.path):
                files.setdefault(path, None)
        runtime = targets[step.key].runtime
        if runtime and runtime.plan_file:
            files[runtime.plan_file.path] = runtime.plan_file.text
    return files


def _differs(path: Path, text: str | None) -> bool:
    if not path.is_file():
        return text is not None
    return text is None or path.read_bytes() != text.encode()


def save(rewrites: Sequence[Rewrite]) -> list[Path]:
    """Returns the files written. Until its step follows, a new plan fails that step's jobs, and loses no test."""
    for result in rewrites:
        if result.changed and result.before.path.read_bytes() != result.before.text.encode():
            hint = "Nothing was written. Run the command again."
            raise InputError("was edited while it was being planned", place=result.before.path, hint=hint)
    written: list[Path] = []
    for result in rewrites:
        texts = {path: text for path, text in result.plan_files.items() if text is not None}
        if result.changed:
            texts[result.before.path] = result.after.text
        for path, text in texts.items():
            write_atomically(path, text)
            written.append(path)
        for path in result.plan_files.keys() - texts.keys():
            path.unlink(missing_ok=True)
    return written


def unified_diff(result: Rewrite) -> str:
    """As `git apply` takes it, unless it has had to hide a password."""
    diff = _diff(result.before.path, result.before.text, result.after.text)
    for path, text in result.plan_files.items():
        present = path.read_bytes().decode(errors="replace") if path.is_file() else None
        diff += _diff(path, present, text)
    return without_passwords(diff) if lines_with_a_password(result.before) else diff


def _diff(path: Path, before: str | None, after: str | None) -> str:
    """None stands for a file that does not exist."""
    old_name = "/dev/null" if before is None else f"a/{path}"
    new_name = "/dev/null" if after is None else f"b/{path}"
    return "".join(difflib.unified_diff(_lines(before or ""), _lines(after or ""), old_name, new_name))


def _lines(text: str) -> list[str]:
    """To git, only a line feed ends a line."""
    *whole, rest = text.split("\n")
    lines = [line + "\n" for line in whole]
    if rest:
        lines.append(rest + "\n\\ No newline at end of file\n")
    return lines


_TIMEOUT_S = 600


@contextmanager
def locked(pipelines: Sequence[Path]) -> Iterator[None]:
    """Hold this from before the files are read until they are saved. The locks are kept out of the checkout."""
    import filelock

    with ExitStack() as stack:
        # Every run takes its locks in the same order, so that no two wait for each other.
        for folder in sorted({path.resolve().parent for path in pipelines}):
            name = hashlib.sha256(bytes(folder)).hexdigest()[:16]
            try:
                stack.enter_context(
                    filelock.FileLock(Path(tempfile.gettempdir(), f"shardplan-{name}.lock"), _TIMEOUT_S)
                )
            except OSError as error:
                hint = "Check that no other shardplan is stuck writing there."
                raise InputError(f"cannot be locked ({error})", place=folder, hint=hint) from error
        yield
