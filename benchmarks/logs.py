"""Measures `import` on very large job logs, beside a Python loop that only strips the timestamps."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import DEFAULT_DATA, SHARDPLAN, measure

MIB = 1 << 20
STRIP = r"""
import re, sys
stamp = re.compile(rb"\x1b_bk;t=\d+\x07")
for line in open(sys.argv[1], "rb"):
    stamp.sub(b"", line)
"""


def write_log(path: Path, real: bytes, size: int, *, one_line: bool) -> None:
    """The real log, with what its tests print repeated."""
    start = real.index(b"\n", real.index(b"Fork a new process")) + 1
    end = real.rindex(b"\n", 0, real.index(b"= FAILURES =")) + 1
    middle = real[start:end]
    if one_line:
        middle = middle.replace(b"\n", b"\r")
    with path.open("wb") as file:
        file.write(real[:start])
        for _ in range(size // len(middle)):
            file.write(middle)
        file.write(b"\n" + real[end:])


def compare(folder: Path, real: bytes, mib: int, *, one_line: bool) -> str:
    write_log(folder / "job.log", real, mib * MIB, one_line=one_line)
    ours = measure(folder, *SHARDPLAN, "import", "job.log", "--step", "big")
    if "3 units" not in ours.output and not one_line:
        sys.exit(f"the log was misread: {ours.output}")
    peer = measure(folder, sys.executable, "-c", STRIP, "job.log")
    shape = "one line" if one_line else "lines"
    return (
        f"{mib:5} MiB, {shape:8}: {ours.cpu_s:4.1f} s in {ours.megabytes:.0f} MB; "
        f"the loop {peer.cpu_s:4.1f} s in {peer.megabytes:.0f} MB; "
        f"{peer.cpu_s / ours.cpu_s:.1f} times as fast"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder with logs/")
    parser.add_argument("--mib", type=int, nargs="+", default=[256, 1024], help="the sizes of the logs")
    options = parser.parse_args(argv)
    real = (options.data / "logs" / "vllm_elastic_ep_failed.log").read_bytes()
    with tempfile.TemporaryDirectory() as name:
        for one_line in (False, True):
            for mib in options.mib:
                print(compare(Path(name), real, mib, one_line=one_line), flush=True)


if __name__ == "__main__":
    main()
