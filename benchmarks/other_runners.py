"""Runs a Go module and a jest project unsharded, and then with `exec` on 4 shards, under the real buildkite-agent.

Each is a git checkout with its dependencies installed. gotestsum and buildkite-agent must be on PATH, and the jest
project needs jest-junit in its node_modules. The agent talks only to a stand-in server on loopback.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from defusedxml import ElementTree
from harness import SHARDPLAN, measure

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.cli.plugin.buildkite import Build, Job

SHARDS = 4
KEY = "tests"
REPORT = "reports/$BUILDKITE_JOB_ID.xml"
ARTIFACTS = ["shardplan-manifests/*.json", "reports/*.xml"]


@dataclass(frozen=True)
class Project:
    checkout: Path
    setup: str
    lister: str
    runner: str  # With {} for the names.
    unsharded: str

    @property
    def commit(self) -> str:
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=self.checkout, text=True).strip()

    def bare_step(self, key: str, command: str) -> dict[str, object]:
        return {"key": key, "command": command, "env": {"BUILDKITE_COMMIT": self.commit}}

    def test_step(self, command: str) -> dict[str, object]:
        return self.bare_step(KEY, f"{self.setup}\n{command}") | {"artifact_paths": ARTIFACTS}


class Case(NamedTuple):
    unit: str  # The package or the file.
    name: str
    outcome: str
    seconds: float


def go_project(checkout: Path) -> Project:
    # With -trimpath, agents that have other checkout paths share one build cache.
    runner = f"gotestsum --junitfile {REPORT} -- -count=1 -trimpath"
    return Project(checkout, "mkdir reports; export GOPROXY=off", "go list ./...", f"{runner} {{}}", f"{runner} ./...")


def jest_project(checkout: Path) -> Project:
    setup = f"ln -s {shlex.quote(str(checkout / 'node_modules'))} node_modules\n"
    setup += f"export JEST_JUNIT_ADD_FILE_ATTRIBUTE=true JEST_JUNIT_OUTPUT_FILE={REPORT}"
    jest = "node_modules/.bin/jest"
    # On a small machine jest would use no worker, and a test that parses process.argv would then see jest's flags.
    runner = f"{jest} --ci --maxWorkers=2 --coverage=false --reporters=default --reporters=jest-junit"
    return Project(checkout, setup, f"{jest} --listTests", f"{runner} --runTestsByPath {{}}", runner)


def new_build(project: Project, number: int) -> Build:
    agent = shutil.which("buildkite-agent") or sys.exit("buildkite-agent is not on PATH")
    return Build(project.checkout, Path(agent).parent, number=number)


def cases_of(build: Build) -> list[Case]:
    cases = []
    for artifact in build.artifacts:
        if artifact["path"].endswith(".xml"):
            for case in ElementTree.fromstring(artifact["content"]).iter("testcase"):
                marks = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
                unit = case.get("file") or case.get("classname")
                cases.append(Case(unit, case.get("name"), marks[0] if marks else "passed", float(case.get("time"))))
    return cases


def outcomes(cases: list[Case]) -> Counter[tuple[str, str, str]]:
    return Counter((case.unit, case.name, case.outcome) for case in cases)


def run_unsharded(project: Project) -> tuple[Job, list[Case]]:
    with new_build(project, 1) as build:
        job = build.run(project.test_step(project.unsharded))
        cases = cases_of(build)
    if not cases:
        sys.exit(f"the unsharded run reported no test:\n{job.text}")
    return job, cases


def run_sharded(project: Project, number: int, store: Path) -> Build:
    """Plays the shards and then the audit step, which is the build's last job."""
    timings = f"--timings {shlex.quote(str(store))}" if store.exists() else ""
    command = f"shardplan exec --list {shlex.quote(project.lister)} {timings} -- {project.runner}"
    audit = f"buildkite-agent artifact download 'shardplan-manifests/*' .\nshardplan audit --step {KEY}"
    with new_build(project, number) as build:
        build.run_shards(project.test_step(command) | {"parallelism": SHARDS})
        build.run(project.bare_step("audit", audit))
    return build


def import_reports(build: Build, folder: Path, store: Path) -> None:
    reports = []
    for artifact in build.artifacts:
        if artifact["path"].endswith(".xml"):
            reports.append(folder / Path(artifact["path"]).name)
            reports[-1].write_bytes(artifact["content"])
    measure(folder, *SHARDPLAN, "import", *reports, "--step", KEY, "--build", build.number, "--timings", store)


def heaviest_share(parts: list[list[str]], unsharded: list[Case]) -> float:
    """Every split is weighed by the one unsharded run's times, so load during the shards' own runs does not count."""
    loads = [sum(case.seconds for case in unsharded if case.unit in part) for part in parts]
    return max(loads) / sum(loads)


def show_build(label: str, build: Build, whole: Job, unsharded: list[Case]) -> bool:
    """Returns whether the build matched the unsharded run."""
    *shards, audit = build.jobs
    manifests = [json.loads(artifact["content"]) for artifact in build.artifacts if artifact["path"].endswith(".json")]
    if len(manifests) != SHARDS:
        sys.exit(f"a shard left no manifest:\n{shards[0].text}")
    parts = [list(manifest["tests"]) for manifest in manifests]
    names = list(manifests[0]["collection"])
    dealt_out = [names[shard::SHARDS] for shard in range(SHARDS)]
    same_tests = outcomes(cases_of(build)) == outcomes(unsharded)
    same_colour = any(job.status for job in shards) == bool(whole.status)
    units = {case.unit for case in unsharded}
    print(
        f"  {label}: names {[len(part) for part in parts]}, statuses {[job.status for job in shards]},",
        f"same tests and outcomes: {same_tests}, audit status {audit.status},",
        f"{len(units & set(names))} of the report's {len(units)} names were listed,",
        f"heaviest shard {heaviest_share(parts, unsharded):.0%} of the test time",
        f"({heaviest_share(dealt_out, unsharded):.0%} if dealt out by name)",
        flush=True,
    )
    if audit.status:
        print(audit.text)
    return same_tests and same_colour and not audit.status and units <= set(names)


def compare(project: Project) -> bool:
    whole, unsharded = run_unsharded(project)
    seconds: Counter[str] = Counter()
    for case in unsharded:
        seconds[case.unit] += case.seconds
    print(
        f"{project.checkout.name} at {project.commit[:12]}: status {whole.status},",
        f"{dict(Counter(case.outcome for case in unsharded))}, {seconds.total():.1f} s of tests,",
        f"of which the longest name has {max(seconds.values()) / seconds.total():.0%}",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "timing_data")
        first = run_sharded(project, 2, store)
        first_matches = show_build("no history", first, whole, unsharded)
        import_reports(first, Path(scratch), store)
        second = run_sharded(project, 3, store)
        second_matches = show_build("with the last build's reports", second, whole, unsharded)
    if not all("balanced by recorded times" in job.text for job in second.jobs[:SHARDS]):
        sys.exit("the reports' times were not used")
    return first_matches and second_matches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--go", type=Path, help="a Go module's checkout")
    parser.add_argument("--jest", type=Path, help="a jest project's checkout")
    arguments = parser.parse_args()
    projects = []
    if arguments.go:
        projects.append(go_project(arguments.go.resolve()))
    if arguments.jest:
        projects.append(jest_project(arguments.jest.resolve()))
    if not projects:
        parser.error("pass --go or --jest")
    # An agent started here must not take the settings of a real one.
    for name in list(os.environ):
        if name.startswith("BUILDKITE"):
            del os.environ[name]
    matches = [compare(project) for project in projects]
    if not all(matches):
        sys.exit("a sharded build differs from the unsharded one")


if __name__ == "__main__":
    main()
