"""Takes vLLM's step files through its real generator, unsharded and in each style, and runs the jobs with stubs.

    python benchmarks/vllm_generator.py --generator CI_INFRA/buildkite/pipeline_generator

It needs `buildkite-agent` on PATH, for the upload's interpolation. The jobs run with no PATH, so no real program does.
The runtime is a stub too: it runs a cut or claimed command on its first shard, so that the call counts once.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from harness import DEFAULT_DATA, SHARDPLAN, measure

# With a name other than vLLM's own, and no pull request, the generator calls no outside service.
CONFIG = """\
name: offline
job_dirs: [.buildkite/test_areas]
registries: registry.example
repositories: {main: main, premerge: premerge}
run_all_patterns: []
run_all_exclude_patterns: []
"""
STUBS = """
command_not_found_handle() { echo "$*" >&9; }
cd() { :; }
.() { :; }
shardplan_split() { [ "$BUILDKITE_PARALLEL_JOB" = "${2%%,*}" ] || exit 0; }
shardplan_skips() { [ "$BUILDKITE_PARALLEL_JOB" != "${2%%,*}" ]; }
shardplan_ran() { return "$1"; }
"""
SETTINGS = {"guards": "", "jobs": "style: jobs\n", "shared": "share: true\n"}
IS_SET_UP = re.compile(
    r"(nvidia-smi|amd-smi|pip|uv pip|grep|python3 -c import)\b|(bash|python3) \S*\.buildkite/scripts/(check|install)-"
)


class Job(NamedTuple):
    lane: str
    script: str
    index: int | None
    count: int | None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--styles", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments = parser.parse_args()
    faults = 0
    print("| Style | After a failure | Records | Jobs | Invalid shell | Changed | Red | Test calls | Lost | Doubled |")
    with tempfile.TemporaryDirectory() as scratch:
        plain = checkout(Path(scratch, "plain"), arguments.data, None)
        for style in arguments.styles:
            sharded = checkout(Path(scratch, style), arguments.data, style)
            for goes_on in ("0", "1"):
                before = jobs_of(plain, arguments.generator, goes_on)
                after = jobs_of(sharded, arguments.generator, goes_on)
                for lane in ("NVIDIA", "AMD"):
                    figures = compare(*([job for job in jobs if job.lane == lane] for jobs in (before, after)), plain)
                    faults += sum(figures[name] for name in ("invalid", "red", "lost", "doubled"))
                    cells = [style, "goes on" if goes_on == "1" else "stops", lane, *map(str, figures.values())]
                    print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(bool(faults))


def checkout(folder: Path, data: Path, style: str | None) -> Path:
    areas = folder / ".buildkite/test_areas"
    areas.mkdir(parents=True)
    for file in (data / "vllm-pipelines").glob("*.yaml"):
        # The step files are newer than the generator, which does not know partitioned cards yet.
        text = re.sub(r"_dpx(_\d)?\b", lambda found: found[1] or "_1", file.read_text())
        (areas / file.name).write_text(text)
    (folder / ".buildkite/ci_config.yaml").write_text(CONFIG)
    if style:
        (folder / ".buildkite/shardplan.yml").write_text(SETTINGS[style])
        measure(folder, *SHARDPLAN, "balance", "--shards", 2, "--take-over", "--write")
    measure(folder, "git", "init", "-q")
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    measure(folder, "git", *identity, "commit", "-q", "--allow-empty", "-m", "Start")
    return folder


def jobs_of(folder: Path, generator: Path, goes_on: str) -> list[Job]:
    build = {"BUILDKITE_BRANCH": "work", "BUILDKITE_PULL_REQUEST": "false", "MERGE_BASE_COMMIT": "HEAD", "NIGHTLY": 1}
    options = ["--pipeline_config_path", ".buildkite/ci_config.yaml", "--output_file_path", "generated.yml"]
    measure(folder, sys.executable, generator / "main.py", *options, **build, CONTINUE_ON_FAILURE=goes_on)
    offline = {"BUILDKITE_AGENT_ENDPOINT": "http://127.0.0.1:9/v3", "BUILDKITE_AGENT_ACCESS_TOKEN": "unused"}
    uploaded = measure(folder, "buildkite-agent", "pipeline", "upload", "--dry-run", "generated.yml", **offline)
    jobs = []
    for group in json.loads(uploaded.output)["steps"]:
        for step in group["steps"]:
            if "command" in step:
                jobs += jobs_of_step(step)
    return jobs


def jobs_of_step(step: dict[str, Any]) -> list[Job]:
    joined = step.get("env", {}).get("VLLM_TEST_COMMANDS")
    lane = "AMD" if joined else "NVIDIA"
    count = step.get("parallelism")
    if not count:
        return [Job(lane, joined or step["command"], None, None)]
    return [Job(lane, joined or step["command"], index, count) for index in range(count)]


def compare(before: list[Job], after: list[Job], folder: Path) -> dict[str, int]:
    """The jobs that sharding left as they were are not run."""
    calls_before, _ = run(Counter(before) - Counter(after), folder)
    changed = Counter(after) - Counter(before)
    calls_after, red = run(changed, folder)
    return {
        "jobs": len(after),
        "invalid": sum(subprocess.run(["bash", "-n", "-c", job.script]).returncode != 0 for job in after),
        "changed": changed.total(),
        "red": red,
        "calls": calls_before.total(),
        "lost": (calls_before - calls_after).total(),
        "doubled": (calls_after - calls_before).total(),
    }


def run(jobs: Counter[Job], folder: Path) -> tuple[Counter[str], int]:
    """The test calls that the jobs make, and the number of jobs that fail."""
    bash = shutil.which("bash") or "bash"
    record = folder / "calls.txt"
    record.write_text("")
    red = 0
    for job in jobs.elements():
        env = {"PATH": str(folder / "no-programs")}
        if job.count:
            env |= {"BUILDKITE_PARALLEL_JOB": str(job.index), "BUILDKITE_PARALLEL_JOB_COUNT": str(job.count)}
        # An AMD job's script does not run under -e.
        options = ["-c"] if job.lane == "AMD" else ["-e", "-c"]
        script = f"exec 9>>{record}{STUBS}{job.script}"
        red += subprocess.run([bash, *options, script], cwd=folder, env=env, capture_output=True).returncode != 0
    return Counter(call for call in record.read_text().splitlines() if not IS_SET_UP.match(call)), red


if __name__ == "__main__":
    main()
