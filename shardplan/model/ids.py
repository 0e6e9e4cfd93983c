"""How a test's name is spelled: `folder/file.py::Class::function[case]`.

It is pytest's spelling. The readers of other runners' reports translate into it, so history has only this one.
"""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass

from shardplan.runtime.ownership import DIGEST_OPENING, digest_of_case, digested


@dataclass(frozen=True, slots=True)
class TestId:
    """`runners.ids` reads and spells these, since the spelling is the runner's."""

    file: str
    inside: str = ""  # The classes, function and case within the file. It is empty for the whole file.


SEPARATOR = "::"  # For patterns that look for ids in text. Other code calls the functions below.


def parse(name: str) -> TestId:
    file, _, inside = name.partition(SEPARATOR)
    return TestId(file, inside)


def spell(*parts: str) -> str:
    """The name made of a file and the scopes within it. Empty parts are left out."""
    return SEPARATOR.join(part for part in parts if part)


def file_of(name: str) -> str:
    return name.partition(SEPARATOR)[0]


def is_within_a_file(name: str) -> bool:
    """Whether it names a class, a function or a case, and not a whole file."""
    return SEPARATOR in name


def with_file(name: str, file: str) -> str:
    """The same test under another spelling of its file."""
    _, separator, inside = name.partition(SEPARATOR)
    return file + separator + inside


def without_folders(name: str) -> str:
    """The same test under its file's bare name."""
    _, _, file = file_of(name).rpartition("/")
    return with_file(name, file)


def normal_target(word: str) -> str:
    """A path or a test id from a command line, with `./` and doubled slashes taken out of its path."""
    return with_file(word, posixpath.normpath(file_of(word)))


def is_part_of(name: str, target: str) -> bool:
    """Whether the name is the target, or a test or a case within it."""
    return name == target or name.startswith((target + SEPARATOR, target + "["))


def without_case(name: str) -> str:
    """The function that a parametrised case belongs to."""
    file, separator, inside = name.partition(SEPARATOR)
    return file + separator + inside.partition("[")[0]


def plain_names(names: Collection[str]) -> dict[str, str]:
    """For each name with a digest, as manifests have, the plain id among the others that it stands for.

    It keeps its own file, since each source may spell that from another folder.
    """
    digests = {name for name in names if DIGEST_OPENING in name and digested(name) == name}
    if not digests:
        return {}
    insides = {parse(name).inside for name in names if name not in digests}
    known = {digest_of_case(inside): inside for inside in insides}
    found = {}
    for name in digests:
        if inside := known.get(name[name.rindex(DIGEST_OPENING) :]):
            found[name] = spell(file_of(name), inside)
    return found


def function_name(name: str) -> str:
    """A test's own name, without its file, its classes or its case."""
    return without_case(name).rpartition(SEPARATOR)[2]


def enclosing(name: str) -> list[str]:
    """The file, classes and function that hold a test, outermost first, and then the test itself."""
    file, *scopes = without_case(name).split(SEPARATOR)
    found = [file]
    for scope in scopes:
        found.append(found[-1] + SEPARATOR + scope)
    if found[-1] != name:
        found.append(name)
    return found
