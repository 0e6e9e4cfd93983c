"""Measures a store of large steps: its size, and the CPU time and memory of the commands that use it."""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

from harness import PLAN_STATUSES, SHARDPLAN, Measured, measure

BUILDS = 100
FILES = 250
TESTS_A_FILE = 20
NEW_TESTS_A_BUILD = 2  # They replace as many old ones, so that the lists of names grow as a real suite's do.
BUDGET = "20m"
GROWTH = 10

_AREAS = ("attention", "quantization", "entrypoints/openai", "models/language", "distributed", "lora", "spec_decode")
_SUBJECTS = ("chunked_prefill", "prefix_caching", "logprobs", "guided_decoding", "cuda_graph", "sliding_window")
_MODELS = ("meta-llama/Llama-3.2-1B-Instruct", "Qwen/Qwen2.5-0.5B", "facebook/opt-125m", "google/gemma-2-2b-it")


def _test_id(rng: random.Random, file: int, number: int) -> str:
    path = f"tests/{_AREAS[file % len(_AREAS)]}/test_{_SUBJECTS[file % len(_SUBJECTS)]}_{file}.py"
    case = f"{rng.choice(_MODELS)}-{rng.choice(('half', 'bfloat16'))}-{number}"
    return f"{path}::test_{rng.choice(_SUBJECTS)}_matches[{case}]"


def _write_builds(folder: Path) -> list[Path]:
    """Made-up times from milliseconds to minutes. Each build has noise, and ends its tests in another order."""
    rng = random.Random(1)
    typical = {}
    for number in range(FILES * TESTS_A_FILE):
        typical[_test_id(rng, number // TESTS_A_FILE, number)] = rng.lognormvariate(-1, 1.8)
    paths = []
    for build in range(1, BUILDS + 1):
        for name in rng.sample(list(typical), NEW_TESTS_A_BUILD):
            typical[_test_id(rng, rng.randrange(FILES), rng.randrange(10**6))] = typical.pop(name)
        machine = rng.lognormvariate(0, 0.04)
        rows = ["step,build,queue,kind,unit,seconds", f"step-0,{build},gpu,setup,,{rng.uniform(60, 120):.1f}"]
        for name in rng.sample(list(typical), len(typical)):
            rows.append(f"step-0,{build},gpu,test,{name},{typical[name] * machine * rng.lognormvariate(0, 0.15):.6f}")
        paths.append(folder / f"build-{build}.csv")
        paths[-1].write_text("\n".join(rows) + "\n")
    return paths


def _grow_to(folder: Path, count: int) -> None:
    """Copies the first step under other keys, since importing each would take far longer than planning it."""
    store = folder / "timing_data"
    originals = [store / "step-0.jsonl", *(store / "step-0.builds").iterdir()]
    lines = ["steps:"]
    for key in (f"step-{number}" for number in range(count)):
        lines += [f"- label: {key}", f"  key: {key}", "  agents: {queue: gpu}", "  command: pytest tests/"]
        if not (store / f"{key}.builds").exists():
            (store / f"{key}.builds").mkdir()
            for path in originals:
                copy = store / str(path.relative_to(store)).replace("step-0", key)
                copy.write_text(path.read_text().replace("step-0", key, 1))
    (folder / "pipeline.yml").write_text("\n".join(lines) + "\n")
    shutil.rmtree(folder / ".shardplan", ignore_errors=True)


def _balance(folder: Path, *flags: str) -> Measured:
    done = measure(folder, *SHARDPLAN, "balance", "pipeline.yml", "--budget", BUDGET, "--json", *flags)
    if not all(len(step["shards"]) > 1 for step in json.loads(done.output)["steps"]):
        sys.exit("a step was not sharded")
    return done


def _show(label: str, done: Measured, baseline: Measured | None = None) -> None:
    ratio = f", {done.cpu_s / baseline.cpu_s:.1f} times the cost" if baseline else ""
    print(f"{label:36}{done.cpu_s:7.1f} s, {done.megabytes:4.0f} MB{ratio}", flush=True)


def import_one_step(folder: Path) -> None:
    _show("import of one step", measure(folder, *SHARDPLAN, "import", *_write_builds(folder)))
    files = [path.stat() for path in (folder / "timing_data").rglob("*.jsonl")]
    size = sum(file.st_size for file in files)
    on_disk = sum(file.st_blocks * 512 for file in files)
    print(f"its store: {size / 1e6:.2f} MB in {len(files)} files, which take {on_disk / 1e6:.2f} MB of disk")


def large_steps(most_steps: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        import_one_step(folder)
        _grow_to(folder, 1)
        alone = _balance(folder, "--step", "step-0")
        _show("balance --step", alone)
        _grow_to(folder, GROWTH)
        _show(f"balance --step, of {GROWTH} steps", _balance(folder, "--step", "step-0"), alone)

        _grow_to(folder, most_steps // GROWTH)
        fewer = _balance(folder, "--write")
        _show(f"balance --write, {most_steps // GROWTH} steps", fewer)
        _grow_to(folder, most_steps)
        _show(f"balance --write, {most_steps} steps", _balance(folder, "--write"), fewer)


def job_walls(data: Path) -> None:
    """Imports a table that names no step, so that each of its names is held against every command."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(data / "vllm-pipelines", folder / ".buildkite" / "test_areas")
        table = (data / "histories" / "vllm_ci_job_wall.csv").resolve()
        _show("import of vLLM's job walls", measure(folder, *SHARDPLAN, "import", table))
        _show("balance on them", measure(folder, *SHARDPLAN, "balance", "--budget", BUDGET, statuses=PLAN_STATUSES))
