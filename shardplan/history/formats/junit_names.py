"""Works out a test's id from the attributes of a JUnit case and of its suite."""

import re
from pathlib import Path

from shardplan.model import ids

# These bound the search for a module on the disk. Most file systems refuse a name of over 255 bytes.
_MAX_DOTTED_PARTS = 19
_MAX_PATH_CHARACTERS = 249

_OTHER_LANGUAGES_FILE = re.compile(r"\w\.([cm]?[jt]sx?|rb|php|feature|bats|exs)$")
_HAS_A_SUFFIX = re.compile(r"\w\.\w+$")
_TEST_MODULE = re.compile(r"test_\w*|\w+_tests?")


def holder_of(file: str, classname: str, suite_name: str) -> str:
    """The part of a test's id that comes before its own name."""
    file = _with_slashes(file)
    if file and not file.endswith(".py"):
        classname_repeats_file = classname.replace(".", "/") == file.rpartition(".")[0]
        return ids.spell(file, "" if classname_repeats_file else classname)

    parts = classname.split(".") if classname else []
    module = file.removesuffix(".py").rpartition("/")[2]
    if file and module in parts:
        last_mention = max(at for at, part in enumerate(parts) if part == module)
        return ids.spell(file, *parts[last_mention + 1 :])
    if file and len(parts) < 2:
        return ids.spell(file, *parts)
    # With no `file`, or one that names the base class of an inherited test, the classname tells the module.
    if length := _module_length(parts, is_pytest=suite_name == "pytest" or bool(file)):
        return ids.spell(_module_path(parts[:length]), *parts[length:])
    return file or classname or suite_name


def file_named_on(suite: dict[str, str]) -> str:
    """The file that a suite's attributes name, if any."""
    for attribute in ("file", "filepath"):
        if _HAS_A_SUFFIX.search(suite.get(attribute, "")):
            return suite[attribute]
    name = suite.get("name", "")
    is_python_file = name.endswith(".py") and ("/" in name or bool(_TEST_MODULE.fullmatch(name.removesuffix(".py"))))
    return name if is_python_file or _OTHER_LANGUAGES_FILE.search(name) else ""


def skipped_file(case: dict[str, str]) -> str:
    """pytest lists a file that skips itself on import as one case, named by its module."""
    return _with_slashes(case.get("file", "")) or _module_path(case.get("name", "").split("."))


def _with_slashes(file: str) -> str:
    return file.replace("\\", "/").removeprefix("./")


def _module_length(parts: list[str], *, is_pytest: bool) -> int:
    """How many of a classname's dotted parts name a Python module, or 0."""
    if not parts or not all(re.fullmatch(r"[\w -]+", part) for part in parts):
        return 0
    if length := _length_by_name(parts) or _length_on_disk(parts):
        return length
    if not is_pytest:
        return 0
    return max((at + 1 for at, part in enumerate(parts) if not _is_class_name(part)), default=0)


def _length_by_name(parts: list[str]) -> int:
    """The last part that is named like a test module is one, if a class or nothing follows it."""
    length = max((at + 1 for at, part in enumerate(parts) if _TEST_MODULE.fullmatch(part)), default=0)
    if length == len(parts) or _is_class_name(parts[length]):
        return length
    return 0


def _length_on_disk(parts: list[str]) -> int:
    if len(parts) > _MAX_DOTTED_PARTS:
        return 0
    for length in range(len(parts), 0, -1):
        path = _module_path(parts[:length])
        if len(path) <= _MAX_PATH_CHARACTERS and Path(path).is_file():
            return length
    return 0


def _module_path(parts: list[str]) -> str:
    return "/".join(parts) + ".py"


def _is_class_name(part: str) -> bool:
    return part[0].isupper()
