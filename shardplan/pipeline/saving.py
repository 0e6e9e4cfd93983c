"""Works out the new text of every file that some targets change, and shows or saves it."""

import difflib
import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shardplan.errors import InputError
from shardplan.files import write_atomically
from shardplan.model import Step, Target, without_passwords
from shardplan.pipeline.changes import Change
from shardplan.pipeline.delivery import PlanFiles, plans_named_in, plans_of, runtime_to_check_in
from shardplan.pipeline.frozen_plan import FOLDER, FrozenPlan
from shardplan.pipeline.pipelines import Pipelines, lines_with_a_password
from shardplan.pipeline.steps import PipelineFile
from shardplan.pipeline.writing import changes_of, written
from shardplan.progress import track

_LOCK_TIMEOUT_S = 600

SideFiles = Mapping[Path, str | None]  # The new text of each that changes, or None to remove it.


@dataclass(frozen=True)
class Rewrite:
    before: PipelineFile
    after: PipelineFile
    plan_files: SideFiles

    @property
    def changed(self) -> bool:
        return self.after.text != self.before.text


def rewrite(pipelines: Pipelines, targets: Mapping[Step, Target], *, in_place: bool = True) -> list[Rewrite]:
    """One result for each pipeline file. Without `in_place`, the plans that the files name stay as they are."""
    plan_files = PlanFiles()
    by_file = changes_of(pipelines, targets, plan_files)
    after = {}
    for file, changes in track(by_file.items(), "Editing pipelines"):
        after[file] = written(file, changes, pipelines.settings)
    plans = {file: _plans(after[file], changes, plan_files) if in_place else {} for file, changes in by_file.items()}
    changed_plans = {path: plan for own in plans.values() for path, plan in own.items()}
    runtime = {}
    if changed_plans:
        texts = plan_files.texts | {file.path.resolve(): file.text for file in after.values()}
        runtime = runtime_to_check_in(changed_plans, texts.values())

    results: list[Rewrite] = []
    for file in by_file:
        wanted = {path: plan.text if plan else None for path, plan in plans[file].items()}
        if not results:
            wanted |= runtime  # The first result carries it, so that it is saved before any step that needs it.
        differing = {path: text for path, text in wanted.items() if _differs(path, text)}
        results.append(Rewrite(file, after[file], differing))
    return results


def _plans(after: PipelineFile, changes: list[Change], plan_files: PlanFiles) -> dict[Path, FrozenPlan | None]:
    """Each step's plan, and None for one that no pipeline loads any longer."""
    plans: dict[Path, FrozenPlan | None] = {}
    still_loaded = plans_named_in(after.text)
    for change in changes:
        for path in plans_of(change.step) - still_loaded:
            if not plan_files.is_loaded_elsewhere(path, after.path):
                plans.setdefault(path, None)
        if change.delivery and change.delivery.plan_file:
            plans[change.delivery.plan_file] = change.delivery.plan
    return plans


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
    saved: list[Path] = []
    for result in rewrites:
        texts = {path: text for path, text in result.plan_files.items() if text is not None}
        if result.changed:
            texts[result.before.path] = result.after.text
        for path, text in texts.items():
            write_atomically(path, text)
            saved.append(path)
    for path in removed_by(rewrites):
        path.unlink(missing_ok=True)
        for folder in path.parents:
            if folder.is_relative_to(FOLDER):
                with suppress(OSError):  # It still holds a file.
                    folder.rmdir()
    return saved


def removed_by(rewrites: Sequence[Rewrite]) -> list[Path]:
    """The plans, and the runtime's files, that no step loads any longer."""
    return [path for result in rewrites for path, text in result.plan_files.items() if text is None]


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
                    filelock.FileLock(Path(tempfile.gettempdir(), f"shardplan-{name}.lock"), _LOCK_TIMEOUT_S)
                )
            except OSError as error:
                hint = "Check that no other shardplan is stuck writing there."
                raise InputError(f"cannot be locked ({error})", place=folder, hint=hint) from error
        yield
