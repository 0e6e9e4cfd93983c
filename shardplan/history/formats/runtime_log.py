"""parallel_tests' runtime log: a line of `path:seconds` for each test file."""

import re
from functools import partial

from shardplan.history.formats.base import Context, Format, TimingFile
from shardplan.history.formats.seconds import Times
from shardplan.model import Job, Run

# Cucumber's scenarios have a line number after the path.
_LINE = re.compile(r"(?P<path>[^\s:][^:]*\.[A-Za-z]\w*(:\d+)?) *: *(?P<time>[^\s:]*)")
_LINES_LOOKED_AT = 50


def _recognise(file: TimingFile) -> bool:
    """RSpec prints its own messages into the log, such as its seed, so most of the lines are enough."""
    lines = [line.strip() for line in file.opening.splitlines() if line.strip()][:_LINES_LOOKED_AT]
    timed = 0
    for line in lines:
        found = _LINE.fullmatch(line)
        if found and found["time"][:1].isdigit():
            timed += 1
    return 2 * timed >= len(lines) and not file.opening.startswith(("{", "["))


def _read(file: TimingFile, context: Context) -> list[Job]:
    times = Times(context.warn)
    tests: dict[str, float] = {}
    for number, line in enumerate(file.text.splitlines(), 1):
        found = _LINE.fullmatch(line.strip())
        if not found:
            continue
        path = found["path"].removeprefix("./")
        seconds = times.take(found["time"], path, partial(file.place, number))
        if seconds is not None:
            # A rerun of a file's failed examples adds a shorter line for it.
            tests[path] = max(seconds, tests.get(path, 0.0))
    times.finish()
    return context.jobs_of_report(file, Run(tests=tests), "runtime log")


FORMAT = Format("runtime log", "parallel_tests' runtime log", precedence=48, recognise=_recognise, read=_read)
