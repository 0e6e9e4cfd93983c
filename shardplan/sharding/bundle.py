"""The runtime's files, and the archive in which they travel with an inline plan."""

import base64
import io
import struct
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from importlib import resources
from pathlib import PurePosixPath
from typing import NamedTuple

from shardplan.runtime.plans import MAX_PLAN_BYTES, PlanError

_MAX_FILES = 1000  # Far more than the runtime and one plan have.
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # It names no file, time or system.

# Deflate's own limits on a repeat (RFC 1951).
_MIN_LENGTH = 3
_MAX_LENGTH = 258
_MAX_DISTANCE = 32768
_END_OF_BLOCK = 256
_CANDIDATES = 16  # How many earlier places are tried for each repeat. More is slower, and a little smaller.


def runtime_files() -> dict[str, str]:
    """The text of each file, by its path below a plans folder."""
    package = resources.files("shardplan.runtime")
    files = {}
    for file in (package / "shell").iterdir():
        if file.name.endswith(".sh"):
            files[f"runtime/{file.name}"] = file.read_text(encoding="utf-8")
    for file in package.iterdir():
        if file.name.endswith(".py"):
            files[f"runtime/shardplan_runtime/{file.name}"] = file.read_text(encoding="utf-8")
    return dict(sorted(files.items()))


def pack(files: dict[str, str]) -> str:
    """A base64 tar.gz. The same files give the same text on any machine, so a written step stays as it is."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for path, text in sorted(files.items()):
            content = text.encode()
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    tar = buffer.getvalue()
    trailer = struct.pack("<II", zlib.crc32(tar), len(tar))
    return base64.b64encode(_GZIP_HEADER + _deflate(tar) + trailer).decode()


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


class _Repeat(NamedTuple):
    length: int
    distance: int


def _deflate(data: bytes) -> bytes:
    """One block with the fixed codes. zlib is of no use here: its builds, such as zlib-ng, give different bytes."""
    bits = ["110"]  # The last block, with fixed codes.
    for token in _tokens(data):
        if isinstance(token, _Repeat):
            bits.append(_length_bits(token.length) + _distance_bits(token.distance))
        else:
            bits.append(_symbol_bits(token))
    bits.append(_symbol_bits(_END_OF_BLOCK))
    stream = "".join(bits)
    return int(stream[::-1], 2).to_bytes((len(stream) + 7) // 8, "little")


def _tokens(data: bytes) -> Iterator[int | _Repeat]:
    """Each byte, or in place of several the longest repeat of what came shortly before."""
    places: dict[bytes, list[int]] = defaultdict(list)
    at = 0
    while at < len(data):
        ahead = data[at : at + _MAX_LENGTH]
        best = _Repeat(1, 0)
        for earlier in reversed(places[ahead[:_MIN_LENGTH]][-_CANDIDATES:]):
            if at - earlier > _MAX_DISTANCE:
                break
            difference = int.from_bytes(ahead, "big") ^ int.from_bytes(data[earlier : earlier + len(ahead)], "big")
            length = len(ahead) - (difference.bit_length() + 7) // 8
            if length > best.length:
                best = _Repeat(length, at - earlier)
        yield best if best.distance else data[at]
        for place in range(at, at + best.length):
            places[data[place : place + _MIN_LENGTH]].append(place)
        at += best.length


def _symbol_bits(symbol: int) -> str:
    """The table of RFC 1951, section 3.2.6."""
    if symbol < 144:
        return f"{0b00110000 + symbol:08b}"
    if symbol < 256:
        return f"{0b110010000 + symbol - 144:09b}"
    if symbol < 280:
        return f"{symbol - 256:07b}"
    return f"{0b11000000 + symbol - 280:08b}"


def _length_bits(length: int) -> str:
    """Four symbols in turn share each number of extra bits (section 3.2.5)."""
    if length == _MAX_LENGTH:
        return _symbol_bits(285)
    value = length - _MIN_LENGTH
    extra = max(value.bit_length() - 3, 0)
    return _symbol_bits(257 + 4 * extra + (value >> extra)) + _lowest_bits(value, extra)


def _distance_bits(distance: int) -> str:
    """Two codes in turn share each number of extra bits (section 3.2.5)."""
    value = distance - 1
    extra = max(value.bit_length() - 2, 0)
    return f"{2 * extra + (value >> extra):05b}" + _lowest_bits(value, extra)


def _lowest_bits(value: int, count: int) -> str:
    return f"{value:016b}"[::-1][:count]
