"""Asks a call's runner about its test files in the checkout. They are never imported."""

from shardplan.commands.runners.base import CuttingRunner
from shardplan.commands.runners.pytest_files import function_names as function_names
from shardplan.commands.runners.pytest_files import text_of as text_of
from shardplan.commands.runners.table import runner_of
from shardplan.model import Folder, TestCall


def is_visible(folder: Folder, call: TestCall) -> bool:
    """Whether the checkout holds what the call runs, so that a file's absence means that it was deleted."""
    return runner_of(call).is_visible(folder, call)


def selected_files(folder: Folder, call: TestCall) -> list[str]:
    """The files in the checkout that the call is sure to run, sorted, as the command spells them."""
    return runner_of(call).selected_files(folder, call)


def possible_files(folder: Folder, call: TestCall) -> list[str]:
    """The files in the checkout that a call which can be cut may run."""
    runner = _cutting_runner(call)
    return runner.possible_files(folder, call) if runner else []


def tests_in(folder: Folder, call: TestCall, file: str) -> dict[str, int]:
    runner = _cutting_runner(call)
    return runner.tests_in(folder, call, file) if runner else {}


def must_stay_whole(folder: Folder, call: TestCall, file: str) -> bool:
    runner = _cutting_runner(call)
    return runner is None or runner.must_stay_whole(folder.locate(file))


def shares_fixtures(folder: Folder, call: TestCall, file: str, *, across_files: bool) -> bool:
    runner = _cutting_runner(call)
    return runner is not None and runner.shares_fixtures(folder.locate(file), across_files=across_files)


def default_options(folder: Folder, call: TestCall) -> str:
    runner = _cutting_runner(call)
    return runner.default_options(folder) if runner else ""


def _cutting_runner(call: TestCall) -> CuttingRunner | None:
    runner = runner_of(call)
    return runner if call.can_be_cut and isinstance(runner, CuttingRunner) else None
