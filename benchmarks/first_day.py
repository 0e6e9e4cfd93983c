"""Takes three public suites from no history to 4 audited shards under the real buildkite-agent, beside pytest-shard.

FOLDER holds clones of starlette, pygments and rich. Each gets a virtual environment there, with no shardplan in it.
buildkite-agent must be on PATH. It talks only to a stand-in server on loopback.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml
from harness import SHARDPLAN, measure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.cli.plugin.buildkite import Build, Job, flattened
from tests.harness import PIPELINE, SETTINGS, commit_all, interpolated

SHARDS = 4
KEY = "tests"
DIFFERENCES_SHOWN = 6
RECORDER = Path(__file__).with_name("record_tests.py")
RECORD = f"-p {RECORDER.stem}"
FAILS_AS_ROOT = "tests/test_staticfiles.py::test_staticfiles_with_invalid_dir_permissions_returns_401"


@dataclass(frozen=True)
class Suite:
    name: str
    commands: list[str]  # The first one runs pytest.
    requirements: str
    env: dict[str, str] = field(default_factory=dict)
    settings: dict[str, list[str]] = field(default_factory=dict)


SUITES = [
    Suite(
        "starlette",
        [f"scripts/test {RECORD} --deselect {FAILS_AS_ROOT}", "scripts/coverage"],
        "pytest==8.4.1 coverage==7.8.2 trio==0.30.0 anyio==4.10.0 httpx==0.28.1 itsdangerous jinja2 "
        "python-multipart==0.0.20 pyyaml",
        env={"GITHUB_ACTIONS": "true"},  # As in its own CI, which lints in another step.
        # The script's own report is skipped under that variable, which the planner cannot know.
        settings={"after": ["scripts/coverage"], "setup": ["${PREFIX}coverage report *"]},
    ),
    Suite("pygments", [f"tox -x testenv.deps+=pytest-xdist -- -n 2 {RECORD}"], "tox pytest~=8.2 wcag-contrast-ratio"),
    Suite(
        "rich",
        ["make test"],
        "pytest==7.4.4 pytest-cov==3.0.0 attrs==21.4.0 markdown-it-py==3.0.0 pygments==2.19.2 typing-extensions",
        env={"PYTHONPATH": ".", "PYTEST_ADDOPTS": RECORD},
    ),
]


class Result(NamedTuple):
    test: str
    outcome: str
    cpu_s: float
    began: float
    ended: float


class Played(NamedTuple):
    results: list[list[Result]]  # Those of each job that ran tests.
    statuses: list[int]
    logs: list[Path]  # Those of the test step's jobs.


class Trial:
    """One suite, in a scratch clone."""

    def __init__(self, suite: Suite, folder: Path, scratch: Path) -> None:
        self.suite = suite
        self.checkout = scratch / suite.name
        self.programs = folder / "venvs" / suite.name / "bin"
        self.logs = folder / "logs" / suite.name
        self.builds = 0
        self.logs.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "clone", "-q", folder / suite.name, self.checkout], check=True)
        if not self.programs.exists():
            subprocess.run([sys.executable, "-m", "venv", self.programs.parent], check=True)
            packages = [*suite.requirements.split(), "pytest-shard"]
            subprocess.run([self.programs / "pip", "install", "-q", *packages], check=True)

    def write_step(self) -> None:
        shutil.copy(RECORDER, self.checkout)
        step = {"key": KEY, "commands": self.suite.commands, "env": self.suite.env, "artifact_paths": ["record-*"]}
        settings = {"inside": self.suite.commands[:1], **self.suite.settings}
        (self.checkout / PIPELINE).parent.mkdir()
        (self.checkout / PIPELINE).write_text(yaml.safe_dump({"steps": [step]}))
        (self.checkout / SETTINGS).write_text(yaml.safe_dump({"steps": {KEY: settings}}))

    def shardplan(self, *arguments: object) -> str:
        return measure(self.checkout, *SHARDPLAN, *arguments).output

    def play(self) -> Played:
        """Commits the pipeline and runs its jobs. A step that depends on another runs only if all passed."""
        commit_all(self.checkout)
        self.builds += 1
        agent = Path(shutil.which("buildkite-agent") or sys.exit("buildkite-agent is not on PATH")).parent
        path = os.pathsep.join([str(self.programs), str(agent), os.defpath])
        env = {"PATH": path, "PYTHONPATH": "", "SHARDPLAN_SHARE": self.checkout.with_name("store")}
        commit = {"BUILDKITE_COMMIT": self.commit(), "BUILDKITE_REFSPEC": "HEAD"}
        with Build(self.checkout, agent, number=self.builds, **env) as build:
            for step in flattened(yaml.safe_load((self.checkout / PIPELINE).read_text())["steps"]):
                if step.get("depends_on") and any(job.status for job in build.jobs):
                    continue
                uploaded = step | {"command": interpolated("\n".join(step["commands"]))}
                uploaded["env"] = step.get("env", {}) | commit
                if "parallelism" in step:
                    build.run_side_by_side(uploaded)
                else:
                    build.run(uploaded)
        logs = []
        results = []
        for number, job in enumerate(build.jobs):
            log = self.logs / f"{self.builds}-{number}.log"
            log.write_bytes(job.log)
            if job.step["key"] == KEY:
                logs.append(log)
            if recorded := results_of(job, build):
                results.append(recorded)
        return Played(results, [job.status for job in build.jobs], logs)

    def commit(self) -> str:
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=self.checkout, text=True).strip()

    def pytest_shards_parts(self) -> list[list[str]]:
        parts = []
        for index in range(SHARDS):
            options = ["--collect-only", "-q", f"--shard-id={index}", f"--num-shards={SHARDS}"]
            listed = measure(self.checkout, self.programs / "python", "-m", "pytest", "tests", *options).output
            parts.append([line for line in listed.splitlines() if "::" in line and not line.startswith("Running ")])
        return parts

    def audit(self, build: Played) -> int:
        done = measure(self.checkout, *SHARDPLAN, "audit", *build.logs, "--step", KEY, statuses=(0, 1))
        (self.logs / f"{self.builds}-audit.txt").write_text(done.output)
        return done.status


def results_of(job: Job, build: Build) -> list[Result]:
    results = []
    for artifact in build.artifacts:
        if artifact["job_id"] == job.id and artifact["path"].startswith("record-"):
            results += [Result(*json.loads(line)) for line in artifact["content"].splitlines()]
    return results


def outcomes_of(build: Played) -> Counter[tuple[str, str]]:
    found: Counter[tuple[str, str]] = Counter()
    for results in build.results:
        found.update((result.test, result.outcome) for result in results)
    return found


def median_times(builds: list[Played]) -> dict[str, float]:
    samples = defaultdict(list)
    for build in builds:
        for result in build.results[0]:
            samples[result.test].append(result.cpu_s)
    return {test: statistics.median(seconds) for test, seconds in samples.items()}


def show_shares(parts: list[list[str]], cpu_s: dict[str, float]) -> str:
    """Every split is weighed by the unsharded runs' CPU times, so other load on the machine does not count."""
    shares = [sum(cpu_s.get(test, 0) for test in part) / sum(cpu_s.values()) for part in parts]
    return f"slowest shard {max(shares):.1%} of the CPU time ({sum(shares):.0%} in all), tests {list(map(len, parts))}"


def compare(trial: Trial, runs: int, flag: str) -> bool:
    """Returns whether the sharded build matched the unsharded one."""
    commit = trial.commit()
    trial.write_step()
    whole = trial.play()
    if not whole.results:
        sys.exit(f"the unsharded run reported no test; see {trial.logs}")
    cpu_s = median_times([whole, *(trial.play() for _ in range(runs - 1))])
    (trial.logs / "cpu.json").write_text(json.dumps(cpu_s))
    print(
        f"{trial.suite.name} at {commit[:12]}: status {whole.statuses}, {len(cpu_s)} tests,",
        f"{sum(cpu_s.values()):.1f} s of CPU, {dict(Counter(result.outcome for result in whole.results[0]))}",
    )
    print(f"  pytest-shard: {show_shares(trial.pytest_shards_parts(), cpu_s)}", flush=True)

    return compare_sharded(trial, flag, whole, cpu_s)


def compare_sharded(trial: Trial, flag: str, whole: Played, cpu_s: dict[str, float]) -> bool:
    (plan,) = json.loads(trial.shardplan("balance", "--shards", SHARDS, flag, "--fresh", "--write", "--json"))["steps"]
    if len(plan["shards"]) != SHARDS:
        sys.exit(f"{trial.suite.name} was not sharded: {plan['reason']}")
    build = trial.play()
    audit_status = trial.audit(build)
    differing = (outcomes_of(build) - outcomes_of(whole)) + (outcomes_of(whole) - outcomes_of(build))
    parts = [[result.test for result in results] for results in build.results]
    print(
        f"  shardplan {flag}: {show_shares(parts, cpu_s)}, statuses {build.statuses}, audit status {audit_status},",
        f"{differing.total()} results differ {list(differing)[:DIFFERENCES_SHOWN]}",
        flush=True,
    )
    return any(build.statuses) == any(whole.statuses) and not differing and not audit_status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", choices=[suite.name for suite in SUITES], help="run one suite")
    parser.add_argument("--runs", type=int, default=1, help="weigh each test by its median in this many unsharded runs")
    parser.add_argument(
        "--share", action="store_true", help="share work; the shares of time then need a core for each job"
    )
    arguments = parser.parse_args()
    flag = "--share" if arguments.share else "--no-share"
    # An agent started here must not take the settings of a real one.
    for name in list(os.environ):
        if name.startswith("BUILDKITE"):
            del os.environ[name]
    matches = []
    for suite in SUITES:
        if arguments.only in (None, suite.name):
            with tempfile.TemporaryDirectory() as scratch:
                trial = Trial(suite, arguments.folder.resolve(), Path(scratch))
                matches.append(compare(trial, arguments.runs, flag))
    if not all(matches):
        sys.exit("a sharded build differs from the unsharded one")


if __name__ == "__main__":
    main()
