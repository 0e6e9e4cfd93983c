"""The files that a command's tests leave behind, and those that it expects to find."""

import posixpath
import re
from dataclasses import dataclass, field

from shardplan.commands.effects.scope import Scope

# pytest-cov's reports are left out, since the follow-up job makes those anew.
_OUTPUT_OPTION = re.compile(r"(?!--cov-)--?[\w-]*(junit|report|out|profile|html|result|log-file)[\w-]*")
_LOOKS_LIKE_A_PATH = re.compile(r"/|\.[a-zA-Z]")


@dataclass
class FileUse:
    """Paths are from the checkout's root, or as they are written where they lead elsewhere."""

    written: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)  # Written by a test, or once one has run.
    inputs: set[str] = field(default_factory=set)  # These are globs.
    _made_anew: set[str] = field(default_factory=set)

    def write(self, word: str, scope: Scope, *, after_a_test: bool, appends: bool = False) -> None:
        path = _path_of(word, scope)
        self.written.add(path)
        if after_a_test:
            self.outputs.add(path)
        if not appends and not scope.branches:
            self._made_anew.add(path)

    def read(self, word: str, scope: Scope) -> None:
        path = _path_of(word, scope)
        if path not in self._made_anew:
            self.inputs.add(path)

    def read_all(self, arguments: tuple[str, ...], scope: Scope) -> None:
        """Any argument may name a file, or a folder whose files are read."""
        for word in filter(None, map(_without_option, arguments)):
            self.read(word, scope)
            folder = _path_of(word, scope)
            if not any(path.startswith(f"{folder}/") for path in self._made_anew):
                self.inputs.add(f"{folder}/*")

    def run_tests(self, arguments: tuple[str, ...], scope: Scope) -> None:
        previous = ""
        for word in arguments:
            option = word.partition("=")[0] if word.startswith("-") else previous
            value = _without_option(word)
            if _OUTPUT_OPTION.fullmatch(option):
                if _LOOKS_LIKE_A_PATH.search(value):
                    self.write(value, scope, after_a_test=True)
            elif value:
                self.read(value, scope)
            previous = word


def _without_option(word: str) -> str:
    return word.partition("=")[2] if word.startswith("-") else word


def _path_of(word: str, scope: Scope) -> str:
    name = scope.expand(word)
    if scope.folder is None or name.startswith(("$", "~")):
        return name
    path = scope.locate(name) if name.startswith("/") else None
    return posixpath.normpath(path or scope.folder.locate(name))
