"""Made-up manifests and job logs, and the audit on them in this process."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from shardplan.config import Settings
from shardplan.model import Job, command_id
from shardplan.runtime.manifest import log_lines
from shardplan.verify import Auditor
from tests.logs import echo, log_of, session, vllm_header, vllm_script
from tests.verify.lines import timing_marker, validator
from tests.verify.manifests import manifest

CUT = "pytest t"
A, B, C, D = (f"t/test_{name}.py::test_it" for name in "abcd")
NAMES = ["app/[id].test.js", "app/[slug].test.js"]
EXEC = "shardplan exec --files '*.js' -- jest"


def planned(text, shards=(0, 1), nth=1, **fields):
    return {"id": command_id(text, nth), "command": text, "nth": nth, "shards": list(shards), **fields}


def part(shard, tests=(), left=(), *, of=CUT, plan_has=None, attempt="first", **fields):
    """One shard's manifest of one session. `tests` all passed, unless it is a mapping of tests to outcomes."""
    outcomes = tests if isinstance(tests, dict) else dict.fromkeys(tests, "passed")
    command = planned(of) if isinstance(of, str) else of
    fields.setdefault("exit_status", int("failed" in outcomes.values()))
    fields |= {"command": command["id"], "commands": plan_has or [command]}
    results = {name: [outcome, 1] for name, outcome in outcomes.items()}
    attempt = f"{attempt}-{shard}-{command['id']}"
    return manifest(shard, results, others=left, attempt=attempt, **fields)


def half(shard, outcome="passed", **fields):
    """Shard 0 has test A, and shard 1 has test B."""
    own, other = (A, B) if shard == 0 else (B, A)
    return part(shard, {own: outcome}, [other], **fields)


def halves(**fields):
    return [half(0, **fields), half(1, **fields)]


def of_exec(shard, outcome="passed", *, text=EXEC, nth=1, **fields):
    fields = {"names": True, "session_key": "exec", **fields}
    return part(shard, {NAMES[shard]: outcome}, [NAMES[1 - shard]], of=planned(text, nth=nth), **fields)


def on(shards, text):
    condition = " || ".join(f'[ "$BUILDKITE_PARALLEL_JOB" = "{shard}" ]' for shard in shards)
    return f"if {condition}; then {timing_marker(text)}; {text}; fi"


def script(*lines, count=2):
    return "\n".join([validator(count, "$"), *lines])


def ran(shard, text, *tests, at=10):
    """What a guarded pytest command prints. Each test takes five seconds."""
    marker = (at, f"+++ shardplan run {command_id(text, 1)} shard {shard}")
    return [marker, *session(at + 1, *((test, 5) for test in tests))]


def without_ids(at, file):
    """What pytest prints of one file without `-v`."""
    return [(at, "=== test session starts ==="), (at + 1, f"{file} ..  [100%]"), (at + 2, "=== 2 passed in 2.00s ===")]


class Log(NamedTuple):
    job: Job
    data: bytes


def printed(manifest, at=90):
    _, line = log_lines(manifest).splitlines()
    return at, line


def log(text=None, *lines, manifests=(), **job):
    """The log of a job that ran the script `text`. `job` is what Buildkite says of it."""
    return Log(Job("tests", "7", **job), log_of((0, echo(text or "")), *lines, *map(printed, manifests)))


def under_headers(commands, shard, seconds, *lines, **job):
    """A job of vLLM's generator, whose commands take these seconds."""
    starts = [1 + sum(seconds[:at]) for at in range(len(commands) + 1)]
    headers = [(start, vllm_header(at + 1, commands)) for at, start in enumerate(starts[:-1])]
    lines = sorted([*headers, *lines, (starts[-1], "done")], key=lambda line: line[0])
    return log(vllm_script(commands), *lines, shard=shard, shards=2, **job)


def audits(*evidence, keys=("tests",), count=None, never_ran="", baseline=None, as_a_folder=False):
    """Each manifest is named, unless their folder is."""
    auditor = Auditor([], Settings(), keys)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "manifests"
        folder.mkdir()
        for at, found in enumerate(evidence):
            if isinstance(found, Log):
                path = Path(scratch) / "job.log"
                path.write_bytes(found.data)
                auditor.add_log_of(found.job, path)
            else:
                (folder / f"{at:02}.json").write_text(json.dumps(found))
        auditor.add_paths([folder] if as_a_folder else sorted(folder.iterdir()) or [folder])
    counts = dict.fromkeys(keys, count)
    return auditor.results(baseline=baseline, counts=counts, why_not_started=lambda key: never_ran)


def audit(*evidence, **known):
    (result,) = audits(*evidence, **known)
    return result


def findings_of(result):
    """Each finding's code and test. Its message must name that test."""
    for finding in result.findings:
        assert finding.message and "None" not in finding.message and (finding.test or "") in finding.message
    return sorted(((finding.code, finding.test) for finding in result.findings), key=str)


def found(*evidence, **known):
    return findings_of(audit(*evidence, **known))
