"""Runs a shared step under seeded faults, on both stores, and fails if a test is lost or a failure is hidden."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.faulty_builds import FAULTS, STORE_FAULTS, FaultyBuild, Verdict, write_checkout
from tests.harness import Project


def show(name: str, verdicts: list[Verdict]) -> None:
    counts = {
        "builds": len(verdicts),
        "jobs": sum(verdict.jobs for verdict in verdicts),
        "killed jobs": sum(verdict.killed for verdict in verdicts),
        "green": sum(verdict.is_green for verdict in verdicts),
        "with a doubled test": sum(bool(verdict.doubled) for verdict in verdicts),
        "wrong": sum(bool(verdict.wrong) for verdict in verdicts),
    }
    print(f"{name:34}", ", ".join(f"{count} {what}" for what, count in counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="shared-faults-")).resolve()
    project = Project(scratch / "checkout")
    project.root.mkdir()
    os.chdir(project.root)
    write_checkout(project)

    verdicts = []
    for seed in range(options.first_seed, options.first_seed + options.builds):
        verdict = FaultyBuild(project, scratch / str(seed), seed).run()
        verdicts.append(verdict)
        if verdict.wrong:
            print(f"seed {seed}, {verdict.store}, {verdict.faults}: {verdict.wrong}", flush=True)
        else:
            shutil.rmtree(scratch / str(seed), ignore_errors=True)

    for fault in FAULTS:
        show(fault, [verdict for verdict in verdicts if fault in verdict.faults])
    show("no store fault", [verdict for verdict in verdicts if not set(verdict.faults) & set(STORE_FAULTS)])
    for store in ("folder", "redis"):
        show(store, [verdict for verdict in verdicts if verdict.store == store])
    show("all", verdicts)
    if any(verdict.wrong for verdict in verdicts):
        sys.exit(f"some builds went wrong; their logs are in {scratch}")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
