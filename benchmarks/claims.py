"""Times claims: 64 processes race for 10,000 units in a real Redis, and then one job claims commands in its shell."""

import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from shardplan.pipeline.joining import runtime_files
from shardplan.runtime.share.claims import CLAIMED, TAKEN, Claims, SharedCommand
from shardplan.runtime.share.stores import StoreClient
from tests.redis_server import Redis

SHARDS = 64
UNITS = 10_000
TEST_S = 0.5  # Each unit sleeps this long, so that 64 shards do not wait for a few cores.
SHELL_COMMANDS = 100
SHELL_LIMIT_S = 0.2


def race_as(index: int, address: str, scratch: Path, start: Any) -> tuple[list[str], Counter[str], list[float]]:
    """Walks all the units, as a pytest session does.

    Returns those that it ran, all outcomes, and how long it took to get each unit, past those that others held.
    """
    everyone = list(range(SHARDS))
    units = {f"tests/test_{number}.py": number % SHARDS for number in range(UNITS)}
    entry = {"id": "c", "shards": everyone, "takers": everyone, "units": units, "order": list(units)}
    command = SharedCommand({"count": SHARDS, "commands": [entry]}, entry)
    folder = scratch / f"job{index}"
    (folder / "mounted").mkdir(parents=True)
    facts = {"shard": str(index), "retry": "0", "share": address, "build_id": "b", "step_id": "s", "step": "t"}
    claims = Claims(StoreClient(folder, facts, "plan", in_the_shell=True), command)
    ran = []
    outcomes: Counter[str] = Counter()
    seconds = []
    searched_s = 0.0
    works = command.in_order()
    claims.expect(works)
    start.wait()
    for work in works:
        began = time.perf_counter()
        decision = claims.decide(work)
        searched_s += time.perf_counter() - began
        outcomes[decision.outcome] += 1
        if decision.runs:
            ran.append(work.name)
            seconds.append(searched_s)
            searched_s = 0.0
            time.sleep(TEST_S)
    return ran, outcomes, seconds


def race(address: str, scratch: Path) -> bool:
    with multiprocessing.Manager() as manager, multiprocessing.Pool(SHARDS) as pool:
        start = manager.Barrier(SHARDS)
        results = pool.starmap(race_as, [(index, address, scratch, start) for index in range(SHARDS)], chunksize=1)
    runs: Counter[str] = Counter()
    outcomes: Counter[str] = Counter()
    seconds = []
    for ran, own_outcomes, own_seconds in results:
        runs.update(ran)
        outcomes += own_outcomes
        seconds += own_seconds
    median_s, rare_s = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
    print(f"{SHARDS} shards: {len(runs)} units ran, {runs.total() - len(runs)} doubled, outcomes {dict(outcomes)}")
    print(f"  {sum(bool(ran) for ran, _, _ in results)} shards got work")
    print(f"  getting a unit took {median_s * 1000:.2f} ms at the median, {rare_s * 1000:.1f} ms at p99")
    return outcomes == {CLAIMED: UNITS, TAKEN: UNITS * (SHARDS - 1)} and len(runs) == UNITS


def seconds_in_the_shell(address: str, scratch: Path, line: str) -> float:
    """The mean time of a line, in a job of many."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for name, text in runtime_files(["share"]).items():
        (folder / name).write_text(text)
    ids = [f"c{number}" for number in range(SHELL_COMMANDS)]
    commands = [{"id": name, "command": ":", "shards": [1], "takers": [0, 1]} for name in ids]
    (folder / "plan.json").write_text(json.dumps({"format": 4, "step": "t", "count": 2, "commands": commands}))
    script = "\n".join(["SHARDPLAN_PLAN=plan.json && . ./runtime.sh", *(line.format(id=name) for name in ids)])
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "TMPDIR": str(folder),
        "SHARDPLAN_SHARE": address,
        "BUILDKITE_BUILD_ID": folder.name,
        "BUILDKITE_PARALLEL_JOB": "0",
        "BUILDKITE_PARALLEL_JOB_COUNT": "2",
    }
    began = time.perf_counter()
    done = subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=env, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - began
    if "shardplan_skips" in line and done.stdout.count(": claimed") != SHELL_COMMANDS:
        sys.exit(f"the job did not claim every command: {done.stderr}")
    return seconds / SHELL_COMMANDS


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Redis(name) as redis:
        scratch = Path(name)
        is_exact = race(redis.url, scratch)
        python_s = seconds_in_the_shell("", scratch, "python3 -c pass")
        slowest_s = 0.0
        for store, address in {"Redis": redis.url, "a folder": str(scratch / "store")}.items():
            claim_s = seconds_in_the_shell(address, scratch, "shardplan_skips {id} 1 || :")
            both_s = seconds_in_the_shell(address, scratch, "shardplan_skips {id} 1 || shardplan_ran 0")
            print(
                f"in the shell, with {store}: {claim_s:.3f} s a claim ({claim_s / python_s:.1f} empty Pythons),",
                f"and {both_s:.3f} s with the record of its end",
            )
            slowest_s = max(slowest_s, claim_s)
    if not is_exact or slowest_s > SHELL_LIMIT_S:
        sys.exit("a unit was lost or doubled, or a claim in the shell is too slow")


if __name__ == "__main__":
    main()
