"""Measures what vLLM's real generator uploads for all of its steps, alone and under `mode: generate`.

    python benchmarks/vllm_upload.py --tree VLLM_SOURCE --generator CI_INFRA/buildkite/pipeline_generator

The times are made up. The size is that of the JSON which the real agent would send, so it needs `buildkite-agent` on
PATH. The API is a stand-in on loopback, with no builds.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from harness import SHARDPLAN, measure
from vllm_generator import CONFIG
from vllm_speed import AREAS, with_times

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.rest_api import TOKEN, RestApi

DRY_AGENT = """\
#!/bin/sh
[ "$1 $2" = "pipeline upload" ] || exit 0
shift 2
exec {agent} pipeline upload --dry-run --agent-access-token unused "$@" > {sent}
"""
AMD_DEVICE = re.compile(r"(?m)device: (?:mi|gfx)\w+?(_\d)?$")
# A branch that runs every step. The generator adds its tracing on main alone.
BUILD = {"BUILDKITE_BRANCH": "work", "BUILDKITE_PULL_REQUEST": "false", "MERGE_BASE_COMMIT": "HEAD", "RUN_ALL": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, required=True)
    parser.add_argument("--generator", type=Path, required=True)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, RestApi() as api:
        folder = checkout(arguments.tree, Path(scratch, "vllm"))
        sent = Path(scratch, "sent.json")
        agent = Path(scratch, "buildkite-agent")
        agent.write_text(DRY_AGENT.format(agent=shutil.which("buildkite-agent"), sent=sent))
        agent.chmod(0o755)
        env = BUILD | {"PATH": os.pathsep.join([scratch, os.environ["PATH"]])}
        generator = generator_commands(arguments.generator.resolve())
        options = {"mode": "generate", "budget": "20m", "timings": "made-up-times", "generator": generator}
        options |= {"api-url": api.url, "max-jobs": "5000"}
        token = {"BUILDKITE_API_TOKEN": TOKEN, "BUILDKITE_ORGANIZATION_SLUG": "acme", "BUILDKITE_PIPELINE_SLUG": "ci"}
        every_step = {"step": [step for step in steps_with_times(folder) if not step.startswith("amd-")]}

        print("| Upload | MB | Sharded steps | Test jobs | Audit jobs | CPU s |")
        print(row("The generator alone", sent, measure(folder, "bash", "-ec", "\n".join(generator), **env).cpu_s))
        for name, more_options, more_env in [
            ("With us", {}, {}),
            ("With us and a token", {}, token),
            ("With a token, and every step named", every_step, token),
        ]:
            configuration = json.dumps(options | more_options)
            run = measure(folder, *SHARDPLAN, "plugin", BUILDKITE_PLUGIN_CONFIGURATION=configuration, **env, **more_env)
            print(row(name, sent, run.cpu_s), flush=True)


def checkout(tree: Path, folder: Path) -> Path:
    with_times(tree, folder, copies=1)
    shutil.rmtree(folder / ".git", ignore_errors=True)
    for area in (folder / AREAS).glob("*.yaml"):
        # The step files are newer than the generator, which does not know every AMD card.
        area.write_text(AMD_DEVICE.sub(lambda found: f"device: mi300{found[1] or '_1'}", area.read_text()))
    commit(folder)
    return folder


def commit(folder: Path) -> None:
    config = folder / ".buildkite/ci_config.yaml"
    config.unlink(missing_ok=True)
    config.write_text(CONFIG + "automatic_shard_default: true\n")
    measure(folder, "git", "init", "-q", "--initial-branch=main")
    (folder / ".git/info/exclude").write_text("std*.txt\ngenerated.yml\n__pycache__\n")
    # On main, the generator looks at what the last commit changed.
    git_commit = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "commit", "-q"]
    measure(folder, *git_commit, "--allow-empty", "-m", "Start")
    measure(folder, "git", "add", ".")
    measure(folder, *git_commit, "-m", "Add the steps")


def generator_commands(generator: Path) -> list[str]:
    options = "--pipeline_config_path .buildkite/ci_config.yaml --output_file_path generated.yml"
    return [f"{sys.executable} {generator}/main.py {options}", "buildkite-agent pipeline upload generated.yml"]


def steps_with_times(folder: Path) -> list[str]:
    return [reply.stem for reply in (folder / "made-up-times").iterdir()]


def row(name: str, sent: Path, cpu_s: float) -> str:
    pipeline = json.loads(sent.read_text())
    steps = [step for item in pipeline["steps"] for step in item.get("steps", [item])]
    tests = [step for step in steps if "command" in step and not step["key"].startswith("shardplan-audit")]
    audits = sum(step.get("key", "").startswith("shardplan-audit") for step in steps)
    sharded = sum(step.get("parallelism", 1) > 1 for step in tests)
    jobs = sum(step.get("parallelism", 1) for step in tests)
    megabytes = len(json.dumps(pipeline, separators=(",", ":"))) / 1e6
    return f"| {name} | {megabytes:.2f} | {sharded} | {jobs} | {audits} | {cpu_s:.1f} |"


if __name__ == "__main__":
    main()
