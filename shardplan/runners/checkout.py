"""Asks a call's runner about its test files in the checkout. They are never imported."""

from shardplan.model.folder import Folder
from shardplan.model.test_call import TestCall
from shardplan.runners.table import runner_of


def is_visible(folder: Folder, call: TestCall) -> bool:
    """Whether the checkout holds what the call runs, so that a file's absence means that it was deleted."""
    return runner_of(call).is_visible(folder, call)


def selected_files(folder: Folder, call: TestCall) -> list[str]:
    """The files in the checkout that the call is sure to run, sorted, as the command spells them."""
    return runner_of(call).selected_files(folder, call)
