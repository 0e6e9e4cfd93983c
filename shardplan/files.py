"""Bounded reads and atomic writes."""

import codecs
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from shardplan.errors import InputError

MIB = 1 << 20


def read_chunks(path: Path, limit: int) -> Iterator[bytes]:
    """A file over the limit is refused before it is read. A pipe has no size, so it is refused on passing the limit."""
    try:
        with path.open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size, limit, path)
            size_so_far = 0
            while chunk := file.read(MIB):
                size_so_far += len(chunk)
                yield chunk
                _check_size(size_so_far, limit, path)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", place=path, hint="Check the path.") from error


def _check_size(size: int, limit: int, path: Path) -> None:
    if size > limit:
        raise InputError(f"is larger than the limit of {limit // MIB} MiB", place=path, hint="Split the file.")


def read_bytes(path: Path, limit: int) -> bytes:
    return b"".join(read_chunks(path, limit))


def read_utf8(path: Path, limit: int) -> str:
    """The file's text exactly, with its BOM and line ends."""
    data = read_bytes(path, limit)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("is not UTF-8 text", place=f"{path}:{line}", hint="Save it as UTF-8.") from error


def decode_as_saved(data: bytes) -> str:
    """Text from a file that Windows or a spreadsheet may have saved."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def conflict_line(text: str) -> int | None:
    """The line of the first marker that git left of a merge conflict."""
    marker = re.search(r"(?m)^<{7}( |$)", text)
    return text.count("\n", 0, marker.start()) + 1 if marker else None


def file_name(key: str, suffix: str) -> str:
    """A name that stays inside its folder, and that no other key has, even where case does not count."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", key):
        return key + suffix
    readable = re.sub(r"[^a-z0-9]+", "-", key.lower())[:60].strip("-") or "any-step"
    digest = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{readable}.{digest}{suffix}"


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one. A symlink and the file's mode are kept."""
    is_pipe_or_device = path.exists() and not path.is_file() and not path.is_dir()
    if is_pipe_or_device:
        path.write_text(text, encoding="utf-8")  # It cannot be replaced.
        return
    try:
        _replace_file(path.resolve(), text.encode("utf-8", errors="backslashreplace"))
    except OSError as error:
        hint = "Check the path, its permissions and the free space."
        raise InputError(f"cannot be written ({error.strerror})", place=path, hint=hint) from error


def _replace_file(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # A rename is atomic only within one file system, so the draft goes beside the target.
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
