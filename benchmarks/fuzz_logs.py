"""Fuzzes the log reader, from a file's bytes to a job's record. Only `InputError` may escape.

It needs `pip install atheris`. An input that fails is saved in the working directory; name it to run it again.
"""

import argparse
import json
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shardplan"]):
    from shardplan.config import Settings
    from shardplan.errors import InputError
    from shardplan.history import Importer, scan_log
    from shardplan.model import MAX_SECONDS, Job, command_id
    from shardplan.runtime.manifest import log_lines
    from shardplan.verify import Auditor


EPOCH_MS = 1_780_000_000_000
MAX_INPUT_BYTES = 8192
HANG_S = 20  # An input takes milliseconds, so this is a hang even on a busy machine.
FIRST = "pytest -v t/test_a.py"
SECOND = "pytest t/test_b.py -k 'x'"
VERBOSE_SESSION = [
    "===== test session starts =====",
    "t/test_a.py::Test::one[a b] PASSED [ 50%]",
    "t/test_a.py::two printed",
    "\x1b[31mFAILED\x1b[0m",
    "",
    "===== short test summary info =====",
    "FAILED t/test_a.py::two - assert 0",
    "===== 1 failed, 1 passed in 3.00s =====",
]
PLAIN_SESSION = ["=== test session starts ===", "t/test_b.py ..s [ 50%]", ".. [100%]", "=== 5 passed in 2.00s ==="]
XDIST_SESSION = ["=== test session starts ===", "created: 2/2 workers", "[gw0] PASSED t/test_a.py::one"]
ENDINGS = [
    ["~~~ Running global pre-exit hook"],
    ["\N{POLICE CARS REVOLVING LIGHT} Error: The command exited with status 1"],
    ["# Received cancellation signal, interrupting"],
]


def manifest_line() -> str:
    planned = {"id": command_id(FIRST, 1), "command": FIRST, "nth": 1, "shards": [0, 1], "plugin": True, "units": {}}
    manifest = {
        "shardplan_manifest": 4,
        "run": "r",
        "step": "tests",
        "shard": 0,
        "count": 2,
        "plan": "p",
        "command": planned["id"],
        "commands": [planned],
        "began": 0,
        "exit_status": 0,
        "seconds": 3,
        "tests": {"t/test_a.py::one": ["passed", 2], "t/test_a.py::two": ["not run", 0]},
    }
    return log_lines(manifest).splitlines()[1]


def jobs() -> list[list[str]]:
    """Jobs of each shape that the reader knows. The first item of each is its script, and the rest is its output."""
    headers = [f"+++ :test_tube: Command (1/2): {FIRST}", f"+++ :test_tube: Command (2/2): {SECOND}"]
    with_headers = f'echo "{headers[0]}"\n{{ {FIRST}\n}} || CI_OVERALL_STATUS=1\necho "{headers[1]}"\n{SECOND}'
    marker = f"+++ shardplan run {command_id(FIRST, 1)} shard 0"
    with_marker = f'if [ "$BUILDKITE_PARALLEL_JOB" = "0" ]; then echo "{marker}"; {FIRST}; fi\npip install x'
    with_case = f'case "$BUILDKITE_PARALLEL_JOB" in\n0) {FIRST} ;;\n1|2) bash tests/x.sh; {SECOND} ;;\nesac'
    with_tests = f'test "$BUILDKITE_PARALLEL_JOB" != "0" || {FIRST}\n[ $BUILDKITE_PARALLEL_JOB = 1 ] && {SECOND}'
    return [
        [f"cd t && export A=$(pwd)\n{FIRST}\ntimeout 9 uv run {SECOND}", *VERBOSE_SESSION, *PLAIN_SESSION],
        [with_headers, headers[0], *VERBOSE_SESSION, headers[1], *PLAIN_SESSION],
        ["docker run image", headers[0], *XDIST_SESSION, headers[1]],
        [with_marker, marker, *VERBOSE_SESSION, manifest_line()],
        [with_case, *PLAIN_SESSION],
        [with_tests, *PLAIN_SESSION],
    ]


def seeds() -> list[bytes]:
    logs = []
    for number, (script, *output) in enumerate(jobs()):
        writes = ["~~~ Running commands", f"$ {script}", *output, *ENDINGS[number % len(ENDINGS)]]
        stamped = ""
        old_stamped = ""
        for second, text in enumerate(writes):
            for line in text.split("\n"):
                stamped += f"\x1b_bk;t={EPOCH_MS + 1000 * second}\x07{line}\r\n"
                old_stamped += f"[2024-01-01T00:00:{second:02}.5Z] {line}\n"
        logs += [stamped, old_stamped, json.dumps({"size": 1, "content": stamped})]
    return [log.encode() for log in logs]


def read_for_import(data: bytes, folder: Path) -> None:
    path = folder / "job.log"
    path.write_bytes(data)
    for job in Importer().read(path).jobs:
        check_times(job)


def read_for_audit(data: bytes, folder: Path) -> None:
    """The audit also takes logs with no timestamps. Chunk borders fall at a place that varies with the input."""
    border = zlib.crc32(data) % (len(data) + 1)
    log = scan_log([data[:border], data[border:]], "log")
    path = folder / "job.log"
    path.write_bytes(data)
    auditor = Auditor([], Settings())
    auditor.add_log_of(Job("tests", "", state=log.state), path)
    auditor.results()


def check_times(job: Job) -> None:
    """The store refuses to read back a record with any other time."""
    times = [job.wall_s, job.setup_s]
    for run in job.runs:
        times += [run.seconds, run.startup_s, *run.tests.values(), *run.failed.values(), *run.cut_off.values()]
    for seconds in times:
        assert seconds is None or 0 <= seconds <= MAX_SECONDS, job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="how long to fuzz")
    parser.add_argument("inputs", nargs="*", help="saved inputs to run, in place of fuzzing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = folder / "corpus"
        corpus.mkdir()
        for number, seed in enumerate(seeds()):
            (corpus / str(number)).write_bytes(seed)
            read_for_import(seed, folder)  # A seed that is refused would test nothing.

        def read(data: bytes) -> None:
            with suppress(InputError):
                read_for_import(data, folder)
            with suppress(InputError):
                read_for_audit(data, folder)

        flags = [f"-max_total_time={options.seconds}", f"-max_len={MAX_INPUT_BYTES}", f"-timeout={HANG_S}"]
        atheris.Setup([sys.argv[0], *flags, *(options.inputs or [str(corpus)])], read)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
