"""Runs a shared step as real processes, with seeded faults and retries, and judges it by what its tests wrote."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.harness import SETTINGS, SHELLS, script_of
from tests.lossy_line import LossyLine
from tests.redis_server import Redis

SHARDS = 3
MOST_ATTEMPTS = 4
COMMANDS = [f"./check.sh c{number}" for number in range(5)]
FILES = [f"f{number}" for number in range(5)]
TESTS = [command[-2:] for command in COMMANDS] + [f"{file}_{number}" for file in FILES for number in (1, 2)]
KILLS = ["killed before a claim", "killed after a claim", "killed in mid-test", "killed at a random moment"]
STORE_FAULTS = ["store down", "store restarted empty", "store out of some shards' reach", "reply lost"]
FAULTS = [*KILLS, "late shard", *STORE_FAULTS]

# At each moment, the job dies if DIE names it. A test that has just passed is the last moment before a claim.
CHECK = """#!/bin/sh
moment() {
  echo "$1" >>"$MOMENTS"
  if [ "$1 $(grep -cx "$1" "$MOMENTS")" = "$DIE" ]; then kill -9 0; fi
}
moment claimed
echo "began $1 $SHARD $BUILDKITE_RETRY_COUNT" >>"$LEDGER"
moment running
sleep 0.05
case " $FAILS " in *" $1 "*) echo "failed $1 $SHARD $BUILDKITE_RETRY_COUNT" >>"$LEDGER" && exit 1 ;; esac
echo "passed $1 $SHARD $BUILDKITE_RETRY_COUNT" >>"$LEDGER"
moment passed
"""
TEST_FILE = """import subprocess
def test_{0}_1(): subprocess.run(["./check.sh", "{0}_1"], check=True)
def test_{0}_2(): subprocess.run(["./check.sh", "{0}_2"], check=True)
"""
MOMENTS = {"killed before a claim": "passed", "killed after a claim": "claimed", "killed in mid-test": "running"}


def write_checkout(project):
    """Five whole commands, and a pytest that is cut into four files. A fifth file is added after planning.

    The project must be the current folder, here and for `FaultyBuild`.
    """
    project.write("check.sh", CHECK).chmod(0o755)
    project.write("pytest.ini", "[pytest]\naddopts = -p no:unraisableexception -p no:cacheprovider --assert=plain\n")
    for file in FILES[:-1]:
        project.write(f"tests/test_{file}.py", TEST_FILE.format(file))
    project.pipeline(*COMMANDS[:3], "pytest tests", "export STAGE=2", *COMMANDS[3:])
    project.write(SETTINGS, "tests: ['./check.sh *']\n")
    project.run("balance", "--shards", SHARDS, "--share", "--write")
    project.write(f"tests/test_{FILES[-1]}.py", TEST_FILE.format(FILES[-1]))
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", "--invalidation-mode=checked-hash", ".buildkite"], check=True
    )


class FolderService:
    def __init__(self, folder):
        self.path = folder / "mount"
        self.aside = folder / "unmounted"
        self.address = str(self.path / "claims")
        self.nowhere = "/dev/null/claims"
        self.aside.mkdir()
        self.up()

    def down(self):
        self._point_at("/dev/null")

    def up(self):
        self._point_at(self.aside)

    def empty(self):
        self.aside = self.aside.with_name("emptied")
        self.aside.mkdir()
        self.up()

    def _point_at(self, target):
        self.path.with_suffix(".new").symlink_to(target)
        self.path.with_suffix(".new").replace(self.path)


class RedisService:
    def __init__(self, folder, stack, fate):
        self.redis = stack.enter_context(Redis(folder, "--appendonly", "yes", "--appendfsync", "always"))
        self.data = folder / "appendonlydir"
        self.address = self.redis.url
        if fate:
            self.address = self.redis.url_at(stack.enter_context(LossyLine(self.redis.port, fate)).port)
        deaf = stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        self.nowhere = self.redis.url_at(deaf.getsockname()[1])

    def down(self):
        self.redis.stop()

    def up(self):
        self.redis.start()

    def empty(self):
        self.down()
        shutil.rmtree(self.data, ignore_errors=True)
        self.up()


@dataclass
class Verdict:
    store: str
    faults: list
    jobs: int
    killed: int
    is_green: bool
    doubled: list  # Tests that ran to their end on two shards.
    wrong: list = field(default_factory=list)


class FaultyBuild:
    """The seed picks the store and the first fault in turn, and all else at random."""

    def __init__(self, project, folder, seed):
        self.project = project
        self.folder = folder
        self.seed = seed
        self.random = random.Random(seed)
        self.store = ("folder", "redis")[seed % 2]
        possible = [fault for fault in FAULTS if self.store == "redis" or fault != "reply lost"]
        self.faults = sorted(
            {possible[seed // 2 % len(possible)], *self.random.sample(possible, self.random.randrange(3))}
        )
        self.broken = self.random.choice(TESTS) if self.random.random() < 0.25 else ""
        self.flaky = self.random.choice(TESTS) if self.random.random() < 0.4 else ""
        self.ledger = folder / "ledger"
        self.statuses = {}  # By shard and attempt.
        self.is_over = threading.Event()
        for name in ("evidence", "tmp"):
            (folder / name).mkdir(parents=True)
        self.ledger.touch()

    def run(self):
        with ExitStack() as stack, ThreadPoolExecutor(SHARDS + 1) as pool:
            if self.store == "folder":
                self.service = FolderService(self.folder)
            else:
                self.service = RedisService(self.folder, stack, self._fate if "reply lost" in self.faults else None)
            saboteur = pool.submit(self._upset_the_store)
            try:
                list(pool.map(self._run_shard, range(SHARDS)))
            finally:
                self.is_over.set()
            saboteur.result()
        return self._judge()

    def _fate(self, request):
        if b"claim/" not in request:
            return "arrives"
        return self.random.choices(["arrives", "unanswered", "lost"], [6, 3, 1])[0]

    def _upset_the_store(self):
        rng = random.Random(f"{self.seed} store")
        if "store restarted empty" in self.faults:
            self._wait_for(rng.randint(2, 14))
            self.service.empty()
        if "store down" in self.faults:
            self._wait_for(rng.randint(0, 12))
            self.service.down()
            self._wait_for(rng.randint(4, 40))
            self.service.up()

    def _wait_for(self, events):
        goal = len(self._events()) + events
        while len(self._events()) < goal and not self.is_over.is_set():
            time.sleep(0.01)

    def _events(self):
        return [line.split() for line in self.ledger.read_text().splitlines()]

    def _run_shard(self, shard):
        if "late shard" in self.faults and shard == self.seed % SHARDS:
            time.sleep(random.Random(self.seed).uniform(0.5, 4))
        for retry in range(MOST_ATTEMPTS):
            self.statuses[shard, retry] = self._run_job(shard, retry, random.Random(f"{self.seed} {shard} {retry}"))
            if self.statuses[shard, retry] == 0:
                return

    def _run_job(self, shard, retry, rng):
        name = f"job-{shard}-{retry}"
        is_victim = retry == 0 and shard == (self.seed + 1) % SHARDS
        kills = [fault for fault in self.faults if fault in KILLS]
        kill = rng.choice(kills) if kills and (is_victim or (retry < 2 and rng.random() < 0.3)) else ""
        is_cut_off = "store out of some shards' reach" in self.faults and (is_victim or rng.random() < 0.3)
        env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "TMPDIR": str(self.folder / "tmp"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "SHARDPLAN_SHARE": self.service.nowhere if is_cut_off else self.service.address,
            "SHARDPLAN_MANIFEST_DIR": str(self.folder / "evidence" / name),
            "BUILDKITE_BUILD_ID": f"build-{self.seed}",
            "BUILDKITE_BUILD_NUMBER": "1",
            "BUILDKITE_STEP_KEY": "tests",
            "BUILDKITE_JOB_ID": name,
            "BUILDKITE_RETRY_COUNT": str(retry),
            "BUILDKITE_PARALLEL_JOB": str(shard),
            "BUILDKITE_PARALLEL_JOB_COUNT": str(SHARDS),
            "SHARD": str(shard),
            "LEDGER": str(self.ledger),
            "MOMENTS": str(self.folder / f"{name}.moments"),
            "DIE": f"{MOMENTS[kill]} {rng.randint(1, 3)}" if kill in MOMENTS else "",
            "FAILS": f"{self.broken} {self.flaky}" if retry == 0 else self.broken,
        }
        arguments = [*rng.choice(SHELLS), "-e", "-c", script_of(self.project.step())]
        with (self.folder / "evidence" / f"{name}.log").open("w") as log:
            job = subprocess.Popen(
                arguments, cwd=self.project.root, env=env, stdout=log, stderr=log, start_new_session=True
            )
        if kill == "killed at a random moment":
            self._wait_for_job(job, rng.randint(0, 16))
            time.sleep(rng.uniform(0, 0.2))
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
        status = job.wait(timeout=300)
        if status < 0 and rng.random() < 0.5:
            # A lost agent uploads nothing, but its log was sent as it grew.
            shutil.rmtree(self.folder / "evidence" / name, ignore_errors=True)
        return status

    def _wait_for_job(self, job, events):
        while len(self._events()) < events and job.poll() is None:
            time.sleep(0.01)

    def _judge(self):
        shards_of = defaultdict(set)
        passes = defaultdict(set)  # By shard and attempt.
        for event, test, shard, retry in self._events():
            if event != "began":
                shards_of[test].add(shard)
            if event == "passed":
                passes[int(shard), int(retry)].add(test)
        last_statuses = {shard: status for (shard, _), status in sorted(self.statuses.items())}
        verdict = Verdict(
            self.store,
            self.faults,
            jobs=len(self.statuses),
            killed=sum(status < 0 for status in self.statuses.values()),
            is_green=not any(last_statuses.values()),
            doubled=sorted(test for test, shards in shards_of.items() if len(shards) > 1),
        )
        last_attempts = dict(sorted(self.statuses.keys()))
        not_passed = sorted(set(TESTS).difference(*(passes[attempt] for attempt in last_attempts.items())))
        if verdict.is_green and not_passed:
            verdict.wrong.append(f"green, but these passed in no shard's last attempt: {not_passed}")
        if not verdict.is_green and not self.broken:
            verdict.wrong.append(f"red with no broken test: {self.statuses}")
        if not set(self.faults) & set(STORE_FAULTS):
            self._judge_with_a_sound_store(verdict)
        self._judge_the_audit(verdict)
        return verdict

    def _judge_with_a_sound_store(self, verdict):
        if verdict.doubled:
            verdict.wrong.append(f"doubled with no store fault: {verdict.doubled}")
        began = defaultdict(list)
        for event, test, shard, retry in self._events():
            if event == "began":
                began[shard, int(retry)].append(test)
        for (shard, retry), tests in began.items():
            first = began.get((shard, 0), [])
            held = [test for test in tests if test in first]
            is_in_order = held == first[: len(held)] == tests[: len(held)]
            if not is_in_order or (self.statuses[int(shard), retry] == 0 and held != first):
                verdict.wrong.append(f"shard {shard} ran {first}, but its retry {retry} ran {tests}")

    def _judge_the_audit(self, verdict):
        result = self.project.run("audit", self.folder / "evidence", "--step", "tests", "--json", status=None)
        findings = json.loads(result.stdout)["findings"]
        doubles = json.dumps([finding for finding in findings if finding["code"] == "doubled-test"])
        unnamed = [
            test for test in verdict.doubled if f"check.sh {test}" not in doubles and f"test_{test[:2]}" not in doubles
        ]
        if unnamed:
            verdict.wrong.append(f"the audit does not name the doubled {unnamed}")
        has_a_store_fault = set(self.faults) & set(STORE_FAULTS)
        others = [finding for finding in findings if finding["code"] != "doubled-test" or not has_a_store_fault]
        if verdict.is_green and others:
            verdict.wrong.append(f"the audit faults a sound build: {others}")
