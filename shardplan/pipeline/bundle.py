"""The archive in which the runtime travels with an inline plan."""

import base64
import gzip
import io
import tarfile
import zlib
from pathlib import PurePosixPath

from shardplan.runtime.plans import MAX_PLAN_BYTES, PlanError

_MAX_FILES = 1000  # Far more than the runtime and one plan have.


def pack(files: dict[str, str]) -> str:
    """A base64 tar.gz."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for path, text in sorted(files.items()):
            content = text.encode()
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return base64.b64encode(gzip.compress(buffer.getvalue(), mtime=0)).decode()


def holds(text: str | None, files: dict[str, str]) -> bool:
    """Builds of zlib pack the same files into different bytes, so a written bundle is compared by what it holds."""
    try:
        return text is not None and unpack(text) == files
    except PlanError:
        return False


def unpack(text: str) -> dict[str, str]:
    """Raises PlanError."""
    try:
        inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        tar = inflater.decompress(base64.b64decode(text), MAX_PLAN_BYTES)
        if not inflater.eof:
            raise ValueError("it is cut short or too large")
        return _files_in(tar)
    except (ValueError, zlib.error, tarfile.TarError, RecursionError) as error:
        raise PlanError(f"SHARDPLAN_BUNDLE cannot be read ({error})") from error


def _files_in(tar: bytes) -> dict[str, str]:
    files: dict[str, str] = {}
    with tarfile.open(fileobj=io.BytesIO(tar), mode="r:", encoding="utf-8") as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            is_plain = member.type == tarfile.REGTYPE and not member.issparse()
            if not is_plain or path.is_absolute() or ".." in path.parts or member.name in files:
                raise ValueError(f"{member.name[:80]!r} is no file that shardplan packs")
            if len(files) == _MAX_FILES:
                raise ValueError("it has too many files")
            content = tar[member.offset_data : member.offset_data + member.size]
            files[member.name] = content.decode()
    return files
