"""Spells recorded files as one command does, and keeps track of those that it has no use for."""

from functools import cached_property

from shardplan.commands import TestCall, checkout, is_file, respell, respell_from_rootdir
from shardplan.model import Command, Folder, Run, normal_target


class Speller:
    def __init__(self, command: Command, renamed: dict[str, str]) -> None:
        self._command = command
        self._renamed = renamed
        self._spelled: dict[str, str] = {}
        self._a_run_of: dict[str, Run] = {}  # For every recorded file.
        self._known: dict[tuple[TestCall, frozenset[str]], dict[str, str]] = {}  # Most builds have the same files.

    def spell(self, files: set[str], call: TestCall, run: Run, *, is_own: bool) -> dict[str, str]:
        """The call's spelling of each of the run's files that it selects."""
        key = (call, frozenset(files))
        if key not in self._known:
            self._known[key] = self._respell(files, call)
            self._a_run_of.update(dict.fromkeys(files, run))
        spellings = self._known[key]
        if is_own and not spellings:
            spellings = _within_only_folder(files, call)
        self._spelled.update(spellings)
        return spellings

    def deleted_files(self) -> set[str] | None:
        """The files, as the command spells them, that the checkout lacks. None if the checkout cannot tell."""
        # If all are missing, they were more likely recorded from another folder than deleted.
        if self._missing is None or self._missing == set(self._spelled.values()):
            return None
        return self._missing

    def unused_files(self) -> dict[str, Run]:
        """The recorded files that the command does not select, or that are gone, each with a run that has it."""
        missing = self._missing or set()
        unused = {}
        for file, run in self._a_run_of.items():
            if file not in self._spelled or self._spelled[file] in missing:
                unused[file] = run
        return unused

    @cached_property
    def _missing(self) -> set[str] | None:
        calls = self._command.calls
        folder = self._command.folder
        if not self._spelled or len(calls) != 1 or not checkout.is_visible(folder, calls[0]):
            return None
        return {file for file in self._spelled.values() if not folder.locate(file).exists()}

    def _respell(self, files: set[str], call: TestCall) -> dict[str, str]:
        folder = self._command.folder
        spellings = respell(files, call, folder.path.as_posix())
        if self._command.calls:
            spellings |= respell_from_rootdir(files, call, folder)
        elif not spellings:
            spellings = _from_a_target(files, call, folder)
        for file in files & self._renamed.keys():
            spellings[file] = self._renamed[file]
        return spellings


def is_test_file(target: str) -> bool:
    return target.endswith(".py")


def _from_a_target(files: set[str], call: TestCall, folder: Folder) -> dict[str, str]:
    """Other runners may name files from a folder that they are given. The checkout shows whether most are there."""
    for target in call.targets:
        spellings = {file: normal_target(f"{target}/{file}") for file in files}
        found = {file: path for file, path in spellings.items() if is_file(folder.locate(path))}
        if 2 * len(found) > len(files):
            return found
    return {}


def _within_only_folder(files: set[str], call: TestCall) -> dict[str, str]:
    """A runner that is given one folder may name the files in it without that folder."""
    if len(call.targets) != 1 or is_test_file(call.targets[0]):
        return {}
    return {file: normal_target(f"{call.targets[0]}/{file}") for file in files if "/" not in file}
