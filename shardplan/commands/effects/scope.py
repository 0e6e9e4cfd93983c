"""What one shell knows as its commands are read: where it is, and its plain variables and functions."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from shardplan.commands.shell import Call
from shardplan.files import MIB
from shardplan.model import Folder

MAX_SCRIPT_BYTES = MIB
UNKNOWN = "$?"  # Stands for a value that the text does not show.
SCRATCH = "/tmp/mktemp"  # Stands for what `mktemp` gives a script, which no other command can find.

_OWN_FOLDER = re.compile(
    r"""\$\(\s*cd\s+(--\s+)?"?\$\(\s*dirname\s+(--\s+)?"?\$\{?(0|BASH_SOURCE(\[0\])?)\}?"?\s*\)"?[^()./]*(/dev/null)?[^()./]*pwd[^()]*\)"""
    r"""|\$\(\s*dirname\s+(--\s+)?"?\$\{?(0|BASH_SOURCE(\[0\])?)\}?"?\s*\)"""
    r"|\$\{(0|BASH_SOURCE(\[0\])?)%/\*\}"
)
_CHECKOUT = re.compile(r"\$\(\s*git rev-parse --show-toplevel\s*\)|\$\{?BUILDKITE_BUILD_CHECKOUT_PATH\b\}?")
_WORKING_FOLDER = re.compile(r"\$\(\s*pwd\s*\)|\$\{?PWD\b\}?")
_NEW_SCRATCH = re.compile(r"\$\(\s*mktemp\b[^()]*\)")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")


class Function(NamedTuple):
    calls: tuple[Call, ...] = ()
    branches: bool = False


@dataclass
class Scope:
    folder: Folder | None  # None after a `cd` to a place that the text does not show.
    variables: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    script: Path | None = None  # None while the command's own text is being read.
    is_step_shell: bool = True
    interpolated: bool = True  # The text is the pipeline's, where `$$` stands for `$`.
    branches: bool = False  # Whether the present call runs may depend on the command's arguments.
    in_function: bool = False
    local_names: frozenset[str] = frozenset()  # The variables that the present function keeps to itself.
    inherited: Mapping[str, str] = field(default_factory=dict)  # What the shells that started this one had set.
    traps: tuple[Call, ...] = ()
    rewritten: frozenset[str] = frozenset()  # Files that earlier commands wrote, so the checkout's text is not theirs.
    previous_folder: Folder | None = None
    pushed_folders: tuple[Folder | None, ...] = ()
    other_folder: Folder | None = None  # Where it is instead, if a conditional `cd` did not run.
    path_folders: tuple[Path, ...] = ()  # The folders of the checkout that were put on the PATH.

    def copy(self) -> "Scope":
        return replace(self, variables=dict(self.variables), functions=dict(self.functions))

    def subshell(self) -> "Scope":
        inner = self.copy()
        inner.is_step_shell = False
        return inner

    def take_over_from(self, inner: "Scope") -> None:
        """A function, or a sourced script, has run in this same shell."""
        self.folder = inner.folder
        self.previous_folder = inner.previous_folder
        self.pushed_folders = inner.pushed_folders
        self.other_folder = inner.other_folder
        self.path_folders = inner.path_folders
        self.traps = inner.traps

    def process(self, script: Path | None, folder: Folder | None) -> "Scope":
        """A new shell that reads a file, and knows none of this one's functions."""
        inner = Scope(folder, script=script, is_step_shell=False, interpolated=False)
        inner.branches = self.branches
        inner.inherited = self.environment
        inner.rewritten = self.rewritten
        inner.path_folders = self.path_folders
        return inner

    @property
    def environment(self) -> dict[str, str]:
        """The variables that a program may get from this shell."""
        return {**self.inherited, **self.variables}

    def assign(self, assignment: str) -> None:
        name, _, value = assignment.partition("=")
        value = self.expand(value)
        if name == "PATH":
            self.path_folders = (*filter(None, map(self.locate, value.split(":"))), *self.path_folders)
        # A variable that is given two values may have either when it is used.
        if name.endswith("+") or self.variables.get(name, value) != value:
            value = UNKNOWN
        self.variables[name.removesuffix("+")] = value

    def expand(self, word: str) -> str:
        """The word with the variables that are known filled in."""
        if "$" not in word:
            return word
        if self.interpolated:
            word = word.replace("$$", "$")
        if self.script:
            word = _OWN_FOLDER.sub(lambda _: str(Path.cwd() / self.script.parent), word)  # type: ignore[union-attr]
        if self.script and not self.is_step_shell:
            word = _NEW_SCRATCH.sub(SCRATCH, word)
        word = _CHECKOUT.sub(lambda _: str(Path.cwd()), word)
        if self.folder:
            word = _WORKING_FOLDER.sub(lambda _: str(Path.cwd() / self.folder.path), word)  # type: ignore[union-attr]
        return _VARIABLE.sub(self._value_of, word)

    def locate(self, word: str) -> Path | None:
        """The file in the checkout that a word names. None if it is outside, or if the text does not show which."""
        name = self.expand(word)
        if re.search(r"[$`*?~\0]", name) or (self.folder is None and not name.startswith("/")):
            return None
        path = Path(os.path.relpath((self.folder or Folder()).locate(name)))
        return None if path.parts[:1] == ("..",) else path

    def on_the_path(self, program: str) -> str | None:
        """The checkout's own program of this name, if the PATH leads to one."""
        paths = [folder / program for folder in self.path_folders]
        return next((str(path.absolute()) for path in paths if read_script(path)), None)

    def may_name_another_file(self, word: str) -> bool:
        elsewhere = replace(self, folder=self.other_folder).locate(word)
        return elsewhere is not None and elsewhere != self.locate(word) and bool(read_script(elsewhere))

    def enter(self, word: str) -> None:
        path = self.locate(word)
        self.go_to(None if path is None else Folder(path, self.folder.mount if self.folder else ""))

    def go_to(self, folder: Folder | None) -> None:
        self.previous_folder = self.folder
        self.other_folder = None
        self.folder = folder

    def _value_of(self, found: re.Match[str]) -> str:
        value = self.variables.get(found[1] or found[2], "$")
        return found[0] if "$" in value or "`" in value else value


def read_script(path: Path | None) -> str | None:
    """None for a file that is absent, unreadable, too large or no text."""
    try:
        if path is None or not path.is_file():
            return None
        with path.open("rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError:
        return None
    if len(data) > MAX_SCRIPT_BYTES or b"\0" in data:
        return None
    return data.decode(errors="replace").replace("\r\n", "\n")
