"""What one shell knows as its commands are read: where it is, and its plain variables and functions.

A value that the text does not show keeps a `$` in it. Such a word names no file, and no known program.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple

from shardplan.commands.shell import Call
from shardplan.commands.texts import read_script
from shardplan.commands.wrappers import wrapper_words
from shardplan.model import Folder

UNKNOWN = "$?"  # Stands for a value that the text does not show.
SCRATCH = "/tmp/mktemp"  # Stands for what `mktemp` gives a script, which no other command can find.

_OWN_FOLDER = re.compile(
    r"""\$\(\s*cd\s+(--\s+)?"?\$\(\s*dirname\s+(--\s+)?"?\$\{?(0|BASH_SOURCE(\[0\])?)\}?"?\s*\)"?[^()./]*(/dev/null)?[^()./]*pwd[^()]*\)"""
    r"""|\$\(\s*dirname\s+(--\s+)?"?\$\{?(0|BASH_SOURCE(\[0\])?)\}?"?\s*\)"""
    r"|\$\{(0|BASH_SOURCE(\[0\])?)%/\*\}"
)
_OWN_REAL_PATH = re.compile(r"""\$\(\s*(realpath|readlink)\s+(-\w+\s+)?"?\$\{?(0|BASH_SOURCE(\[0\])?)\}?"?\s*\)""")
_CHECKOUT = re.compile(r"\$\(\s*git rev-parse --show-toplevel\s*\)|\$\{?BUILDKITE_BUILD_CHECKOUT_PATH\b\}?")
_WORKING_FOLDER = re.compile(r"\$\(\s*pwd\s*\)|\$\{?PWD\b\}?")
_NEW_SCRATCH = re.compile(r"\$\(\s*mktemp\b[^()]*\)")
# These two are read once the variables in them are filled in.
_FOLDER_OF = re.compile(r"""\$\(\s*dirname\s+"?(/[^$`"()\s]*)"?\s*\)""")
_ABSOLUTE = re.compile(r"""\$\(\s*cd\s+("?/[^$`()\s]*)\s*&&\s*pwd( -P)?\s*\)""")
_ALL_ARGUMENTS = re.compile(r"""\(?"?\$\{?[@*](:\d)?\}?"?\)?""")
_WHOLE_VARIABLE = re.compile(r"\$\{?(\w+)(\[[@*]\])?\}?")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")


class CannotSee(Exception):
    """What a call runs cannot be told. The message completes a sentence about the command."""


class Function(NamedTuple):
    calls: tuple[Call, ...] = ()
    branches: bool = False


@dataclass
class Scope:
    folder: Folder | None  # None after a `cd` to a place that the text does not show.
    variables: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    script: Path | None = None  # None while the command's own text is being read.
    started_as: Path | None = None  # What `$0` names, also while a sourced file is being read.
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
    caller: Call | None = None  # That of the present script or function, with its arguments as the words.
    fixed: Mapping[str, str] = field(default_factory=dict)  # The step's variables that nothing may have changed.
    container: tuple[str, ...] = ()  # The call of docker within which this shell runs.
    early_exits: list[Call] = field(default_factory=list)  # Each `exit 0` that may keep it from coming this far.

    @property
    def state(self) -> tuple[object, ...]:
        """All that it holds, as a key."""
        values = (tuple(value.items()) if isinstance(value, dict) else value for value in vars(self).values())
        return tuple(tuple(value) if isinstance(value, list) else value for value in values)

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
        self.fixed = inner.fixed

    def process(self, script: Path | None, folder: Folder | None) -> "Scope":
        """A new shell that reads a file, and knows none of this one's functions."""
        return Scope(
            folder,
            script=script,
            started_as=script,
            is_step_shell=False,
            interpolated=False,
            branches=self.branches,
            inherited=self.environment,
            rewritten=self.rewritten,
            path_folders=self.path_folders,
            fixed=self.fixed,
            container=self.container,
            early_exits=list(self.early_exits),
        )

    def in_container(self, docker: tuple[str, ...]) -> "Scope":
        """The container is taken to have the checkout, mounted or copied, and to start at the same place in it."""
        folder = self.folder
        for option, value in pairwise(map(self.expand, docker)):
            source, _, target = value.partition(":")
            if folder and option in ("-v", "--volume") and self.locate(source) == Path():
                folder = Folder(folder.path, target.partition(":")[0])
        return replace(self.process(self.script, folder), inherited={}, fixed={}, container=docker)

    def passed_on(self, word: str) -> Call | None:
        """The call that the caller handed over, where the word is `"$@"` or a copy of it, as in `retry 5 make`."""
        variable = _WHOLE_VARIABLE.fullmatch(word)
        value = self.variables.get(variable[1], "") if variable else word
        if not self.caller or not _ALL_ARGUMENTS.fullmatch(value):
            return None
        words = tuple(dropwhile(lambda given: re.match(r"[-\d]", given), self.caller.words))
        return replace(self.caller, words=words) if words else None

    def for_call(self, call: Call) -> "Scope":
        """With the variables that are set for this call alone, before it or through `env`."""
        inner = self.subshell()
        for word in (*call.assignments, *wrapper_words(call.words)):
            if name := re.match(r"(\w+)=", word):
                inner.variables.pop(name[1], None)
                inner.assign(word)
        return inner

    @property
    def environment(self) -> dict[str, str]:
        """The variables that a program may get from this shell."""
        return {**self.inherited, **self.variables}

    def follow(self, builtin: str, arguments: tuple[str, ...]) -> None:
        """Takes in what a builtin does to the folder or the variables."""
        if builtin in ("cd", "pushd", "popd"):
            self._change_folder(builtin, [word for word in arguments if word not in ("--", "-P", "-L")])
        elif builtin in ("export", "local", "readonly", "declare"):
            for word in arguments:
                if builtin == "local":
                    self.local_names |= {word.partition("=")[0]}
                if "=" in word:
                    self.assign(word)

    def assign(self, assignment: str) -> None:
        name, _, value = assignment.partition("=")
        value = self.expand(value)
        self.fixed = {other: kept for other, kept in self.fixed.items() if other != name.removesuffix("+")}
        if name == "PATH":
            added = filter(None, map(self.locate, value.split(":")))
            self.path_folders = (*added, *self.path_folders)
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
            script = self.script if "BASH_SOURCE" in word else self.started_as or self.script
            word = _with_folder(_OWN_FOLDER, script.parent, _OWN_REAL_PATH.sub("$0", word))
        if self.script and not self.is_step_shell:
            word = _NEW_SCRATCH.sub(SCRATCH, word)
        word = _with_folder(_CHECKOUT, Path(), word)
        if self.folder:
            word = _with_folder(_WORKING_FOLDER, self.folder.path, word)
        word = _VARIABLE.sub(self._value_of, word)
        word = _FOLDER_OF.sub(lambda found: str(Path(found[1]).parent), word)
        return _ABSOLUTE.sub(lambda found: os.path.normpath(found[1].replace('"', "")), word)

    def with_inherited(self, word: str) -> str:
        """As `expand`, also with the variables that other shells passed down."""
        return replace(self, variables=self.environment).expand(word)

    def start_of(self, word: str) -> str:
        """The word, where a variable at its start is filled in even if its value holds another, such as $HOME."""
        name = self.expand(word)
        found = _VARIABLE.match(name)
        if found and (value := self.variables.get(found[1] or found[2])):
            return value + name[found.end() :]
        return name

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
        """Whether the word names some other script, if a conditional `cd` did not run."""
        elsewhere = replace(self, folder=self.other_folder).locate(word)
        return elsewhere is not None and elsewhere != self.locate(word) and bool(read_script(elsewhere))

    def folder_named(self, word: str) -> Folder | None:
        path = self.locate(word)
        if path is None:
            return None
        return Folder(path, self.folder.mount if self.folder else "")

    def _change_folder(self, builtin: str, places: list[str]) -> None:
        if builtin == "pushd":
            self.pushed_folders += (self.folder,)
        if builtin == "popd" and self.pushed_folders and not places:
            folder = self.pushed_folders[-1]
            self.pushed_folders = self.pushed_folders[:-1]
        elif places == ["-"]:
            folder = self.previous_folder
        elif len(places) == 1 and builtin != "popd":
            folder = self.folder_named(places[0])
        else:
            folder = None
        self.previous_folder = self.folder
        self.other_folder = None
        self.folder = folder

    def _value_of(self, found: re.Match[str]) -> str:
        value = self.variables.get(found[1] or found[2], "$")
        return found[0] if "$" in value or "`" in value else value


def _with_folder(pattern: re.Pattern[str], folder: Path, word: str) -> str:
    return pattern.sub(lambda _: str(folder.absolute()), word)
