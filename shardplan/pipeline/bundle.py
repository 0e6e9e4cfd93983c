"""The archive in which the runtime travels with an inline plan: a base64 tar.gz.

Its text is the runtime's part and then the plan's. So bundles with the same runtime start alike, and an upload can
hold that start once. The rest is a whole archive of the plan alone.
"""

import base64
import gzip
import io
import tarfile
import zlib
from functools import lru_cache
from pathlib import PurePosixPath

from shardplan.runtime.plans import MAX_PLAN_BYTES, PlanError

_MAX_FILES = 1000  # Far more than the runtime and one plan have.
_BASE64_BYTES = 3  # Two texts of base64 can be joined if the first stands for a multiple of this.


def pack(runtime: dict[str, str], plan: dict[str, str]) -> str:
    end_of_the_archive = bytes(2 * tarfile.BLOCKSIZE)
    return start_for(runtime) + base64.b64encode(gzip.compress(_members(plan) + end_of_the_archive, mtime=0)).decode()


def start_for(runtime: dict[str, str]) -> str:
    return _start_for(tuple(runtime.items()))


@lru_cache(maxsize=16)
def _start_for(runtime: tuple[tuple[str, str], ...]) -> str:
    packed = gzip.compress(_members(dict(runtime)), mtime=0)
    while len(packed) % _BASE64_BYTES:
        packed += gzip.compress(b"", mtime=0)
    return base64.b64encode(packed).decode()


def _members(files: dict[str, str]) -> bytes:
    blocks = b""
    for path, text in sorted(files.items()):
        content = text.encode()
        member = tarfile.TarInfo(path)
        member.size = len(content)
        blocks += member.tobuf(tarfile.GNU_FORMAT, "utf-8") + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    return blocks


def holds(text: str | None, files: dict[str, str]) -> bool:
    """Builds of zlib pack the same files into different bytes, so a written bundle is compared by what it holds."""
    try:
        return text is not None and unpack(text) == files
    except PlanError:
        return False


def unpack(text: str) -> dict[str, str]:
    """Raises PlanError."""
    try:
        with gzip.open(io.BytesIO(base64.b64decode(text))) as archive:
            tar = archive.read(MAX_PLAN_BYTES + 1)
        if len(tar) > MAX_PLAN_BYTES:
            raise ValueError("it is too large")
        return _files_in(tar)
    except (ValueError, OSError, EOFError, zlib.error, tarfile.TarError, RecursionError) as error:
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
