import json
import os
import random
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from shardplan.run.execution import Runner
from shardplan.runtime.manifest import from_log
from tests.cli.plugin.buildkite import Build
from tests.harness import commit_all, with_our_python
from tests.programs import require

INDEX = "BUILDKITE_PARALLEL_JOB"
COUNT = "BUILDKITE_PARALLEL_JOB_COUNT"
EXEC = [sys.executable, "-m", "shardplan", "exec"]
ALL = [f"spec/{name}.rb" for name in "abcde"]
FILES = ["--files", "spec/*.rb"]
# Appends its arguments to ran.bin, each ended by a NUL.
RECORDER = ["sh", "-c", r'printf "%s\0" "$@" >> ran.bin', "sh"]


def shell(script):
    return ["--", "sh", "-c", script, "sh", "{}"]


def manifests(folder):
    found = [json.loads(path.read_text()) for path in folder.glob("shardplan-manifests/*.json")]
    return sorted(found, key=lambda manifest: manifest["began"])


def manifest_in_log(text):
    lines = [line for line in text.splitlines() if line.startswith("shardplan-manifest ")]
    return from_log("".join(line.split(" ", 2)[2] for line in lines))


def outcomes(manifest):
    return {name: outcome for name, (outcome, _) in manifest["tests"].items()}


class Step:
    """Runs `exec` as the jobs of one step would."""

    def __init__(self, project, monkeypatch):
        self.project = project
        self.monkeypatch = monkeypatch
        monkeypatch.setenv("BUILDKITE_STEP_KEY", "tests")
        monkeypatch.setenv("BUILDKITE_BUILD_NUMBER", "7")
        self.become(0, 1)

    def become(self, index, count):
        self.monkeypatch.setenv(INDEX, str(index))
        self.monkeypatch.setenv(COUNT, str(count))
        self.monkeypatch.setenv("BUILDKITE_JOB_ID", f"job-{index}")

    def words(self, index, count, *options, before=()):
        """What the runner was given, or None if it never ran."""
        self.become(index, count)
        self.project.run("exec", *options, "--", *RECORDER, *before, "{}")
        record = Path("ran.bin")
        if not record.exists():
            return None
        words = [os.fsdecode(word) for word in record.read_bytes().split(b"\0")[:-1]]
        record.unlink()
        return words

    def shards(self, count, *options):
        return [self.words(index, count, *options) for index in range(count)]

    def refuses(self, *options, status=2, runner=(*RECORDER, "{}")):
        error = self.project.error("exec", *options, "--", *runner, status=status)
        assert not (self.project.root / "ran.bin").exists()
        assert not manifests(self.project.root)
        return error

    def findings(self, *paths):
        return {finding["code"] for finding in self.project.json("audit", *paths, status=None)["findings"]}


@pytest.fixture
def step(project, monkeypatch):
    for name in "abcde":
        project.write(f"spec/{name}.rb", "pass\n")
    return Step(project, monkeypatch)


# Failing closed


@pytest.mark.parametrize(
    ("index", "count"),
    [(None, None), ("", ""), ("0", None), (None, "2"), ("2", "2"), ("-1", "2"), ("0", "0"), ("x", "2"), ("01", "2"),
     ("0 ", "2"), ("1.0", "2"), ("\N{ARABIC-INDIC DIGIT ONE}", "2"), ("0", "10001"), ("0", "9" * 5000)],
    ids=lambda value: repr(value)[:10],
)  # fmt: skip
def test_a_wrong_index_or_count_exits_78_before_even_the_list_runs(step, monkeypatch, index, count):
    for name, value in ((INDEX, index), (COUNT, count)):
        monkeypatch.delenv(name)
        if value is not None:
            monkeypatch.setenv(name, value)
    assert "--shard I/N" in step.refuses("--list", "touch ran.bin; echo a", status=78)


def test_with_neither_variable_only_the_agents_own_list_lets_everything_run(step, project, monkeypatch):
    monkeypatch.delenv(INDEX)
    monkeypatch.delenv(COUNT)
    monkeypatch.setenv("BUILDKITE_ENV_FILE", "job.env")
    step.refuses(*FILES, status=78)
    for lost in ("", f'BUILDKITE_JOB_ID="j"\n{INDEX}="1"\n{COUNT}="4"\n'):
        project.write("job.env", lost)
        step.refuses(*FILES, status=78)
    project.write("job.env", 'BUILDKITE_JOB_ID="j"\n')
    assert json.loads(project.run("exec", *FILES, "--json", "--", "true", "{}").stdout)["units"] == ALL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--list", "echo a; exit 3"], "failed with status 3"),
        (["--list", "(echo a; exit 3) | sort"], "failed with status 3"),
        (["--list", "false; echo a"], "failed with status 1"),
        (["--list", "echo a; kill -9 $$"], "failed with status"),
        (["--list", "echo; echo ' '"], "printed no name"),
        (["--list", "find spec -print0"], "NUL"),
        (["--list", "echo a; echo -run=none"], "as an option"),
        ([*FILES, "--files", "typo/*.rb"], "'typo/*.rb' matches no file"),
        (["--files", "spec"], "matches no file"),
        (["--files", *ALL], "Quote each glob"),
        ([*FILES, "--timings", "missing.xml"], "missing.xml"),
        ([*FILES, "--timings", "spec/a.rb"], "spec/a.rb"),
        ([*FILES, "--list", "echo a"], "Pass one of the two"),
        (["--list", "echo a", "--list", "echo b"], "Pass one of the two"),
        ([], "Pass one of the two"),
    ],
)
def test_doubt_about_the_names_or_times_fails_the_job(step, options, message):
    assert message in step.refuses(*options)


@pytest.mark.parametrize("runner", [[], RECORDER, ["{}"], [*RECORDER, "{}", "{}"], [*RECORDER, "--file={}"]])
def test_the_runners_line_needs_one_placeholder(step, runner):
    assert "one {}" in step.refuses(*FILES, runner=runner)


# The runner


@pytest.mark.parametrize(
    ("script", "status", "outcome"), [("true", 0, "passed"), ("exit 7", 7, "failed"), ("kill -9 $$", 137, "crashed")]
)
def test_the_runners_status_is_kept_and_recorded(step, project, script, status, outcome):
    result = project.run("exec", *FILES, *shell(script), status=status)
    (manifest,) = manifests(project.root)
    assert manifest["exit_status"] == status
    assert outcomes(manifest) == dict.fromkeys(ALL, outcome)
    assert manifest_in_log(result.stderr) == manifest
    assert result.stdout == ""


@pytest.mark.parametrize(("program", "status"), [("no-such-runner", 127), ("spec/a.rb", 126)])
def test_a_runner_that_cannot_start_gets_the_shells_status(step, project, program, status):
    assert program in project.error("exec", *FILES, "--", program, "{}", status=status)
    assert set(outcomes(*manifests(project.root)).values()) == {"not run"}


def start_and_wait_until_ready(script, *source):
    """The script prints a line when it is ready, and can then wait on stdin."""
    job = subprocess.Popen(
        [*EXEC, *source, *shell(script)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    )
    assert job.stdout.readline() == b"ready\n"
    return job


@pytest.mark.parametrize(
    ("number", "trap", "status"),
    [(signal.SIGTERM, "trap 'exit 9' TERM", 9), (signal.SIGINT, "trap 'exit 8' INT", 8), (signal.SIGTERM, ":", 143)],
)
def test_a_signal_reaches_the_runner_which_chooses_the_status(step, project, number, trap, status):
    with start_and_wait_until_ready(f"{trap}; echo ready; read line", *FILES) as job:
        (before,) = manifests(project.root)
        job.send_signal(number)
        assert job.wait(60) == status
    (after,) = manifests(project.root)
    assert "exit_status" not in before and after["exit_status"] == status
    assert outcomes(before) == outcomes(after) == dict.fromkeys(ALL, "crashed")


def test_an_empty_part_runs_nothing_and_passes_its_audit(step):
    assert step.shards(7, *FILES) == [*([name] for name in ALL), None, None]
    assert step.findings() == set()


def test_neither_the_runner_nor_the_lister_sees_the_index_or_count(step, project):
    project.run("exec", "--list", "env > lister.env; echo a", *shell("env > runner.env"))
    for seen in ("lister.env", "runner.env"):
        assert INDEX not in project.read(seen)
        assert "BUILDKITE_JOB_ID=job-0" in project.read(seen)


# Names

ODD_NAMES = ["a b", " lead", "*", "[x]", "$(touch hit)", "it's", 'q"', "{}", "é", "a\\b", os.fsdecode(b"\xff")]


def test_listed_names_stay_text(step, project):
    names = [*ODD_NAMES, "-v", "--"]
    project.write("names", b"\r\n".join(map(os.fsencode, names * 2)))
    assert sorted(step.words(0, 1, "--list", "cat names", before=["--"])) == sorted(["--", *names])
    assert step.findings() == set()


def test_files_stay_text_and_none_looks_like_an_option(step, project):
    names = [f"{name}.t" for name in [*ODD_NAMES, "two\nlines"]]
    for name in [*names, "-v.t"]:
        project.write(name, "")
    assert sorted(step.words(0, 1, "--files", "*.t")) == sorted([*names, "./-v.t"])


def test_globs_repeat_and_recurse_and_give_each_file_once(step, project):
    project.write("spec/deep/er/f.rb", "")
    words = step.words(0, 1, "--files", "spec/**", "--files", "./spec//a.rb", "--files", f"{project.root}/**/f.rb")
    assert [os.path.relpath(word) for word in words] == sorted([*ALL, "spec/deep/er/f.rb"])


def test_an_earlier_manifest_is_never_a_name(step, project):
    project.write("case.json", "{}")
    assert step.shards(2, "--files", "**/*.json") == [["case.json"], None]


@pytest.fixture
def long_list(project):
    names = [f"{number:04}" + "x" * 1000 for number in range(2500)]
    assert sum(map(len, names)) > 2 << 20
    project.write("names", "\n".join(names))
    return names


def test_a_list_past_arg_max_runs_in_batches_and_keeps_the_first_failure(step, project, long_list):
    script = 'printf "%s\\n" "$@" >> ran; echo >> calls; case $(($(wc -l < calls))) in 1) exit 5;; 2) exit 6;; esac'
    project.run("exec", "--list", "cat names", *shell(script), status=5)
    assert project.read("ran").split() == long_list
    recorded = outcomes(*manifests(project.root))
    assert (recorded[long_list[0]], recorded[long_list[-1]]) == ("failed", "passed")


def test_a_signal_stops_the_later_batches_and_fails_even_if_the_runner_passes(step, project, long_list):
    with start_and_wait_until_ready("trap 'exit 0' TERM; echo ready; read line", "--list", "cat names") as job:
        job.terminate()
        assert job.wait(60) == 143
    assert outcomes(*manifests(project.root))[long_list[-1]] == "not run"


# The assignment


@pytest.mark.parametrize(("builds", "digest"), [(0, "be5efea76eda"), (1, "9ceb3b2c4bae"), (5, "9631d081b7cd")])
def test_every_order_machine_and_python_reaches_this_assignment(step, project, builds, digest):
    rng = random.Random(1)
    names = [f"pkg/p{number}" for number in range(40)]
    rows = ["build,unit,seconds"]
    for build in range(builds):
        rows += [f"{build},{name},{1 + 99 * rng.random():.7f}" for name in names[4:]]
    timings = ["--timings", project.write("t.csv", "\n".join(rows))] if builds else []
    ran = []
    for index in range(4):
        project.write("names", "\n".join(rng.sample(names, len(names))))
        ran += step.words(index, 4, "--list", "cat names", *timings)
    assert sorted(ran) == sorted(names)
    assert {manifest["plan"] for manifest in manifests(project.root)} == {digest}


def test_agents_with_other_checkout_paths_and_line_ends_agree(step, project, monkeypatch):
    ran = []
    for index, line_end in enumerate([b"\n", b"\r\n"]):
        for number, lines in enumerate([90, 10, 10, 10]):
            project.write(f"agent{index}/web/t{number}.js", line_end * lines)
        project.write(f"agent{index}/shared.js", line_end)
        link = project.root / f"link{index}"
        link.symlink_to(f"agent{index}")
        monkeypatch.chdir(link / "web")
        monkeypatch.setenv("PWD", str(link / "web"))
        monkeypatch.setenv("BUILDKITE_BUILD_CHECKOUT_PATH", str(link))
        words = step.words(index, 2, "--list", f'ls {link}/web/*.js "$(cd -P ..; pwd)"/*.js')
        assert all(map(os.path.isabs, words))
        ran += manifests(link)
    monkeypatch.chdir(project.root)
    assert [list(manifest["tests"]) for manifest in ran] == [["../shared.js", "t1.js", "t3.js"], ["t0.js", "t2.js"]]
    assert step.findings("agent0/shardplan-manifests", "agent1/shardplan-manifests") == set()


def test_a_files_length_decides_nothing(step, project):
    project.write("spec/a.rb", "\n" * 1000)
    assert step.shards(2, *FILES) == [ALL[0::2], ALL[1::2]]


def test_only_committed_times_count(step, project, monkeypatch):
    def imported(slowest, builds):
        project.run("import", project.timings({name: 9 if name == slowest else 1 for name in ALL}, builds=builds))

    commit_all(project.root)
    imported("spec/c.rb", builds=1)
    assert "timing_data is left out" in project.run("exec", *FILES, "--", "true", "{}").stderr
    assert step.shards(2, *FILES) == step.shards(2, *FILES, "--timings", "timings.csv") == [ALL[0::2], ALL[1::2]]
    assert "typo.csv" in project.error("exec", *FILES, "--timings", "typo.csv", "--", "true", "{}")

    commit_all(project.root)
    imported("spec/a.rb", builds=9)
    subprocess.run(["git", "add", "."], check=True)
    for timings in ([], ["--timings", "timings.csv"], ["--timings", project.root / "timing_data/tests.jsonl"]):
        assert ["spec/c.rb"] in step.shards(2, *FILES, *timings)
    assert subprocess.run(["git", "diff", "--quiet", "timing_data"]).returncode == 0
    shutil.rmtree("timing_data")
    monkeypatch.chdir("spec")
    assert ["c.rb"] in step.shards(2, "--files", "*.rb", "--timings", "../timing_data")


def test_this_steps_times_balance_the_shards(step, project):
    project.timings(dict(zip(ALL, [1, 1, 4, 1, 1], strict=True)), step="tests")
    project.timings(dict(zip(ALL, [40, 1, 1, 1, 1], strict=True)), step="unit", name="other.csv")
    project.run("import", "timings.csv", "other.csv")
    assert ["spec/c.rb"] in step.shards(2, *FILES)


def test_manifests_in_the_history_do_not_hide_a_reports_times(step, project):
    project.run("exec", *FILES, "--", "false", "{}", status=1)
    project.write("d.json", json.dumps({f"{name}::t": 9 if name == "spec/e.rb" else 1 for name in ALL}))
    project.run("import", "d.json", "shardplan-manifests")
    assert ["spec/e.rb"] in step.shards(2, *FILES)


# The audit


def test_the_manifest_holds_bare_names(step, project):
    step.shards(2, *FILES)
    manifest = manifests(project.root)[1]
    assert (manifest["shardplan_manifest"], manifest["names"]) == (4, True)
    assert [manifest[field] for field in ("step", "build", "job", "shard", "count")] == ["tests", "7", "job-1", 1, 2]
    assert manifest["collection_size"] == len(ALL)
    assert manifest["tests"] == {name: ["passed", None] for name in ALL[1::2]}
    assert [command["command"] for command in manifest["commands"]] == ["shardplan exec --files 'spec/*.rb' -- sh"]


def test_the_parameters_of_a_listed_case_stay_out_of_the_manifest(step, project):
    project.write("ids.txt", "t/test_a.py::test_x[hunter2]\nt/test_b.py::test_x[hunter2]\n")
    step.shards(2, "--list", "cat ids.txt")
    assert "hunter2" not in json.dumps(manifests(project.root))
    assert project.json("audit")["steps"][0]["names"] == 2


def test_a_shard_that_never_ran_is_found(step):
    step.words(0, 2, *FILES)
    assert "missing-shard" in step.findings()


@pytest.mark.parametrize("differs", ["names", "times"])
def test_green_jobs_that_saw_other_names_or_times_are_found(step, project, differs):
    step.words(0, 2, *FILES)
    if differs == "names":
        project.write("spec/aa.rb", "pass\n")
    else:
        project.run("import", project.timings(dict(zip(ALL, [1, 1, 4, 1, 1], strict=True))))
    step.words(1, 2, *FILES)
    assert "different-plans" in step.findings()


def test_commands_of_one_step_do_not_collide_though_each_job_names_its_own_report(step, project):
    for index in range(2):
        for source in (FILES, FILES, ["--list", "echo x; echo y"]):
            step.words(index, 2, *source, before=[f"--report={index}.xml"])
    commands = [manifest["command"] for manifest in manifests(project.root)]
    assert len(set(commands)) == 3 and commands[:3] == commands[3:]
    assert step.findings() == set()


def test_a_retry_takes_the_place_of_its_first_attempt(step, project, monkeypatch):
    project.run("exec", *FILES, *shell("kill -9 $$"), status=137)
    monkeypatch.setenv("BUILDKITE_JOB_ID", "again")
    monkeypatch.setenv("BUILDKITE_RETRY_COUNT", "1")
    project.run("exec", *FILES, *shell("true"))
    assert step.findings() == set()


def test_a_folder_that_cannot_be_written_leaves_the_manifest_in_the_log(step, project, monkeypatch):
    monkeypatch.setenv("SHARDPLAN_MANIFEST_DIR", "spec/a.rb/below")
    result = project.run("exec", *FILES, "--", "true", "{}")
    assert "set SHARDPLAN_MANIFEST_DIR" in result.stderr
    assert step.findings(project.write("job.log", "~~~ Running commands\n" + result.stderr)) == set()


@pytest.mark.parametrize(
    ("lister", "runner", "status"),
    [
        ("echo a # made-up-value", ["env", "KEY=made-up-value", "true", "--key=made-up-value"], 0),
        ("false made-up-value", ["true"], 2),
        ("echo a", ["true --key made-up-value"], 127),
        ("echo a", ["KEY=made-up-value", "true"], 127),
    ],
)
def test_no_argument_is_printed_or_stored(step, project, lister, runner, status):
    output = project.run("exec", "--list", lister, "--", *runner, "{}", status=status).output
    assert "made-up-value" not in output + json.dumps(manifests(project.root))


def test_a_list_whose_token_differs_between_jobs_is_one_command(step, monkeypatch):
    for index in range(2):
        monkeypatch.setenv("JOB_TOKEN", f"made-up-{index}")
        step.words(index, 2, "--list", f"echo a; echo b # made-up-{index}")
    assert step.findings() == set()


# Runners that read a name as a pattern

# It picks files as jest, Playwright and vitest do, by its own name. vitest's project is in `src`.
PATTERN_RUNNER = """
    import os, pathlib, re, sys
    words = [word for word in sys.argv[1:] if not word.startswith("--") and word not in ("run", "test")]
    def picks(word, path):
        if "--runTestsByPath" in sys.argv:
            return os.path.abspath(word) == os.path.abspath(path)
        if sys.argv[0].endswith("vitest"):
            return os.path.relpath(word, "src").lower() in os.path.relpath(path, "src").lower()
        return re.search(word, os.path.abspath(path), re.I)
    for path in pathlib.Path().rglob("*.ts*"):
        if any(picks(word, path) for word in words):
            print(path, file=open("ran", "a"))
"""
OVERLAPPING = ["a.spec.ts", "data.spec.ts", "A.spec.tsx", "x/a.spec.ts", "b.c.spec.ts", "b-c.spec.ts", "z.spec.ts"]
SPECIAL = ["(shop)/cart.spec.ts", "[id]/item.spec.ts", "+page.spec.ts", "$slug.spec.ts"]
SCRIPTS = {
    "test": "tsc && cross-env CI=1 jest --ci",
    "unit": "npm run inner",
    "inner": "vitest run",
    "loop": "yarn loop",
    "all": "jest src",
    "no-e2e": "jest --testPathIgnorePatterns e2e",
}


@pytest.fixture
def web(step, project):
    """Writes the files and returns those that ran, with a shard for each."""
    project.write("package.json", json.dumps({"scripts": SCRIPTS}))

    def run(names, program, *arguments, options=()):
        runner = project.write(f"bin/{program}", f"#!{sys.executable} -S" + textwrap.dedent(PATTERN_RUNNER))
        runner.chmod(0o755)
        for name in names:
            project.write(f"src/{name}", "")
        for index in range(len(names)):
            step.become(index, len(names))
            project.run("exec", "--files", "src/**/*.ts*", *options, "--", runner, *arguments, "{}")
        return sorted(name.removeprefix("src/") for name in project.read("ran").splitlines())

    return run


@pytest.mark.parametrize("line", [["jest"], ["jest", "--runTestsByPath"], ["playwright", "test"], ["vitest", "run"]])
def test_each_file_runs_once_though_names_are_patterns(step, web, line):
    assert web(OVERLAPPING + SPECIAL, *line) == sorted(OVERLAPPING + SPECIAL)
    assert sum(bool(manifest["tests"]) for manifest in manifests(step.project.root)) >= 7
    assert step.findings() == set()


@pytest.mark.parametrize("program", ["test.sh", "like-vitest"])
def test_names_that_may_match_one_another_stay_together_behind_any_script(web, program):
    assert web(OVERLAPPING, program) == sorted(OVERLAPPING)


def test_the_user_can_say_how_a_script_reads_names(web):
    assert web(SPECIAL, "test.sh", options=["--read-as", "regex"]) == sorted(SPECIAL)


@pytest.mark.parametrize(
    ("line", "name", "said"),
    [
        *(("./test.sh", name, "--read-as") for name in SPECIAL),
        ("node --test", "[id]/item.spec.ts", "as a glob"),
        ("npx jest", "cart", "any part of any file's path"),
        ("npx jest", r"\(shop\)/cart.spec.ts", "is no file here"),
    ],
)
def test_every_job_refuses_a_name_that_may_not_run(step, line, name, said):
    for index in range(2):
        step.become(index, 2)
        error = step.refuses("--list", f"echo z.spec.ts; echo '{name}'", runner=[*line.split(), "{}"])
        assert repr(name) in error and said in error


@pytest.mark.parametrize(
    ("line", "reading"),
    [
        ("npx --yes playwright test {}", "regex"),
        ("npx jest@29 {}", "regex"),
        ("env A=1 node --experimental-vm-modules node_modules/jest/bin/jest.js {}", "regex"),
        ("yarn jest {}", "regex"),
        ("yarn test --runTestsByPath {}", "path"),
        ("pnpm exec vitest run {}", "substring"),
        ("pnpm unit {}", "substring"),
        ("npm test -- {}", "regex"),
        ("npm exec -- playwright test {}", "regex"),
        ("npx playwright test --project {}", "path"),
        ("npx mocha {}", "path"),
        ("npm test --workspace web -- {}", None),
        ("pnpm --filter web test {}", None),
        ("yarn loop {}", None),
        ("node scripts/test.js {}", None),
        ("bash ci/jest.sh {}", None),
        ("ci/jest.sh {}", None),
    ],
)
def test_the_runner_is_found_behind_launchers_and_package_scripts(web, line, reading):
    assert Runner(line.split()).reading == reading


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("npm run no-e2e -- {}", "as values of --testPathIgnorePatterns"),
        ("npx jest --ci --reporters=default {}", "as values of --reporters"),
        ("jest --setup-files a.js b.js {}", "as values of --setup-files"),
        ("playwright test --project chromium {}", "as values of --project"),
        ("vitest run --project {}", "as values of --project"),
        ("npm run all -- {}", "argument 1 of jest"),
        ("jest --bail 1 {}", "argument 2 of jest"),
        ("jest {} --testPathPatterns=src", "argument 2 of jest"),
        ("vitest run --coverage src {}", "argument 3 of vitest"),
        ("playwright test --project=chromium e2e {}", "argument 3 of playwright"),
        ("mocha --recursive test {}", "argument 2 of mocha"),
        ("node --test test/a.js {}", "argument 2 of node"),
        ("pnpm run inner -- {}", "ignores the names after --"),
        ("npx playwright test -- {}", "ignores the names after --"),
        ("jest --shard=1/2 {}", "shard option"),
        ("mocha {}", "`spec`"),
        ("jest --coverage {}", "--coverageThreshold={}"),
        ("npx mocha --config other.json {}", "would expand 'm/[id].js'"),
        ("yarn run inner {}", "would expand 'm/[id].js'"),
        ("jest --ci --config jest.config.js {}", None),
        ("jest --coverage --coverageThreshold={} -w 2 {}", None),
        ("jest --reporters=default --reporters=jest-junit --runTestsByPath {}", None),
        ("npm run no-e2e -- --ci {}", None),
        ("jest {} --test-path-ignore-patterns a b", None),
        ("jest --selectProjects {}", None),
        ("vitest run --project web --coverage.provider v8 --dir src {}", None),
        ("playwright test --project=chromium --workers 2 {}", None),
        ("pnpm mocha --config other.json -s 100 -r setup.js --exit {}", None),
        ("node --import tsx --test {}", None),
    ],
)
def test_only_the_names_may_choose_a_shards_files(step, web, project, monkeypatch, line, said):
    project.write(".mocharc.yml", "spec: test")
    project.write("other.json", '{"reporter": "spec"}')
    project.write("jest.config.js", "module.exports = {coverageThreshold: {global: {lines: 90}}}")
    for name in ("m/[id].js", "m/i.js", "m/(a).js"):
        project.write(name, "")
    project.write(f"bin/{line.split()[0]}", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    step.become(1, 2)
    files = ["--files", "m/i.js" if line.startswith("node") else "m/*"]
    if said:
        assert said in step.refuses(*files, runner=line.split())
    else:
        project.run("exec", *files, "--", *line.split())


# Real runners


def run_shards(project, count, *arguments):
    """Whole processes, with go kept off the network. Returns the statuses, and all that went to stdout."""
    jobs = []
    for index in range(count):
        env = with_our_python(
            **{INDEX: index, COUNT: count}, BUILDKITE_JOB_ID=index, GOPROXY="off", GOTOOLCHAIN="local"
        )
        jobs.append(subprocess.run([*EXEC, *arguments], env=env, cwd=project.root, capture_output=True, text=True))
    return [job.returncode for job in jobs], "".join(job.stdout for job in jobs)


def test_the_real_agent_tells_a_lone_job_from_one_that_lost_its_variables(step, project, monkeypatch):
    require("buildkite-agent")
    monkeypatch.delenv(INDEX)
    monkeypatch.delenv(COUNT)
    commit_all(project.root)
    command = f"env -u {INDEX} -u {COUNT} shardplan exec --files 'spec/*.rb' -- echo ran {{}}"
    with Build(project.root, Path(shutil.which("buildkite-agent")).parent) as build:
        lone = build.run({"command": command})
        lost = build.run({"command": command}, 1, count=2)
    assert (lone.status, lost.status) == (0, 78)
    assert f"ran {' '.join(ALL)}" in lone.text


def test_go_test_runs_each_package_once_and_a_broken_list_runs_none(step, project):
    require("go")
    project.write("go.mod", "module example.com/m\n\ngo 1.18\n")
    for package, body in {"a": "", "b": "t.Fail()", "c": ""}.items():
        project.write(f"{package}/x_test.go", f'package p\nimport "testing"\nfunc TestX(t *testing.T) {{ {body} }}\n')
    arguments = ["--list", "go list ./...", "--", "go", "test", "-json", "{}"]
    statuses, output = run_shards(project, 2, *arguments)
    events = [json.loads(line) for line in output.splitlines()]
    ended = [event for event in events if "Test" in event and event["Action"] in ("pass", "fail")]
    results = sorted(f"{event['Package']} {event['Action']}" for event in ended)
    assert results == ["example.com/m/a pass", "example.com/m/b fail", "example.com/m/c pass"]
    assert statuses == [0, 1]
    assert step.findings() == set()

    project.write("d/broken.go", "not go")
    assert run_shards(project, 1, *arguments) == ([2], "")


def test_node_runs_each_file_once(step, project):
    require("node")
    names = ["a.test.js", "b c.test.js", "deep/d.test.js"]
    for name in names:
        log = f"require('fs').appendFileSync('ran', '{name}\\n')"
        project.write(name, f"require('node:test')('t', () => {{ {log}; if ({int(name == names[0])}) throw 1 }})\n")
    statuses, _ = run_shards(project, 4, "--files", "**/*.test.js", "--", "node", "--test", "{}")
    assert sorted(project.read("ran").splitlines()) == names
    assert sorted(statuses) == [0, 0, 0, 1]
    assert step.findings() == set()


@pytest.mark.parametrize(
    ("case", "listed"),
    [
        # As gotestsum and go-junit-report write a case, and as `go list` prints its package.
        ('classname="example.com/m/{}" name="TestX/a_b"', "example.com/m/{}"),
        ('classname="gopkg.in/{}.v3" name="TestX"', "gopkg.in/{}.v3"),
        # As jest-junit does with its file attribute, and `jest --listTests`.
        ('classname="sum adds" name="sum adds" file="tests/{}.test.js"', "$PWD/tests/{}.test.js"),
    ],
)
def test_a_runners_report_times_the_names_that_it_lists(step, project, case, listed):
    seconds = {"a": 1, "b": 1, "c": 5, "d": 1}
    cases = "".join(f'<testcase {case.format(name)} time="{time}"/>' for name, time in seconds.items())
    report = project.write("report.xml", f'<testsuites><testsuite name="sum">{cases}</testsuite></testsuites>')
    lister = "; ".join(f'echo "{listed.format(name)}"' for name in seconds)
    slowest = listed.format("c").replace("$PWD", str(project.root))
    assert [slowest] in step.shards(2, "--list", lister, "--timings", report)
