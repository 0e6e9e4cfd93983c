"""Bounded reads and atomic writes."""

import base64
import hashlib
import json
import os
import re
import secrets
import shutil
import zlib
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
    return decode(read_bytes(path, limit), path, "utf-8")


def packed(data: object) -> str:
    """JSON as one word of text."""
    return base64.urlsafe_b64encode(zlib.compress(json.dumps(data, separators=(",", ":")).encode(), 9)).decode()


def unpacked(text: str, limit: int) -> bytes:
    """Raises ValueError or zlib.error."""
    return zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), limit)


def decode(data: bytes, place: object, encoding: str = "", errors: str = "strict") -> str:
    """With no `encoding`, it is read as `json.loads` reads bytes: as UTF-8, UTF-16 or UTF-32, less any BOM."""
    try:
        return data.decode(encoding or json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"is not {error.encoding.upper()} text"
        raise InputError(message, place=f"{place}:{line}", hint="Save it as UTF-8.") from error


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
