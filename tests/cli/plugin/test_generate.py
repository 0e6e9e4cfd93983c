"""`mode: generate`. The first test runs on the real agent, and the others with a recorder in its place."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from shardplan.files import write_atomically
from tests.cli.plugin.buildkite import flattened
from tests.cli.plugin.conftest import VENDORED
from tests.harness import SETTINGS, commit_all, with_our_python
from tests.timing_endpoint import TimingEndpoint

AREA = ".buildkite/test_areas/area.yaml"
TWO = ["pytest -v t/test_a.py", "pytest -v t/test_b.py"]
STEPS = [
    {
        "label": "Cut 1.5",
        "automatic_shard": True,
        "commands": ["pytest -v t"],
        "mirror": {"amd": {"device": "mi300_1"}},
    },
    {"label": "Whole", "key": "whole", "commands": [*TWO], "mirror": {"amd": {"device": "mi300_1"}}},
    {"label": "Optional", "key": "optional", "automatic_shard": True, "optional": True, "commands": [*TWO]},
    {"label": "Left out", "key": "left-out", "automatic_shard": True, "left_out": True, "commands": [*TWO]},
    {"label": "Not asked", "key": "not-asked", "commands": [*TWO], "depends_on": ["whole"]},
]
GENERATE = f'{sys.executable} -I {Path(__file__).with_name("generator.py")} "$OUT"'
UPLOAD = 'buildkite-agent pipeline upload --log-level info "$OUT"'
RECORDER = """\
#!/bin/sh
cd "$(dirname "$0")"
case "$1 $2" in
  "pipeline upload") cat > "upload-$(ls | wc -l).yml"; echo "$@" >> calls ;;
  "meta-data set") echo "$3" >> keys ;;
  "meta-data get") grep -sxF "$5" keys || : ;;
  annotate*) cat > annotation ;;
esac
"""


@pytest.fixture
def ci(project, tmp_path, monkeypatch):
    project.write(AREA, yaml.safe_dump({"group": "Area", "steps": STEPS}))
    project.write(SETTINGS, "steps: {whole: {budget: 16m}}\n")
    project.write("run-amd-test.sh", 'echo "Commands:$VLLM_TEST_COMMANDS"\nbash -c "$VLLM_TEST_COMMANDS"\n')
    for name in "ab":
        project.write(f"tests/t/test_{name}.py", "def test_it(): pass\n")
    project.run("import", project.timings({"t/test_a.py": 9, "t/test_b.py": 9}, step=""))
    monkeypatch.setenv("OUT", str(tmp_path / "generated.yml"))
    return project


def options(generator=(GENERATE, UPLOAD), **more):
    return {"mode": "generate", "generator": list(generator), "budget": "15m", "queue": "cpu", **more}


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


def is_pristine():
    return not git("status", "--porcelain") and all(line[0] == "H" for line in git("ls-files", "-v").splitlines())


def audits(steps):
    return [step for step in steps if step.get("key", "").startswith("shardplan-audit")]


def test_from_plan_to_audit_with_no_shardplan_in_the_test_jobs(ci, new_build, api, tmp_path):
    build = new_build(api)
    assert is_pristine()
    job = build.run({"plugins": [{VENDORED: options(**{"api-url": api.url})}]})
    assert job.status == 0 and "changed files: []" in job.text, job.text
    steps = {step["key"]: step for step in build.steps}
    counts = {key: step["parallelism"] for key, step in steps.items() if "parallelism" in step}
    assert counts == dict.fromkeys(["cut-1-5", "amd-cut-1-5", "whole", "amd-whole", "optional"], 2)
    audit, optional_audit = audits(build.steps)
    assert (audit["depends_on"], optional_audit["depends_on"]) == (list(counts)[:4], ["optional"])
    assert steps["not-asked"]["depends_on"] == ["whole", audit["key"]]
    body = build.annotations[0]["body"]
    assert body.startswith("### Jobs 5 → 10, wall 18.") and "left-out" not in body and "not-asked" not in body

    # Python imports this before the real package, and the jobs' PATH finds this program first.
    ci.write(tmp_path / "bare/shardplan.py", "raise ImportError('not installed')")
    ci.write(tmp_path / "bare/shardplan", "#!/bin/sh\nexit 127\n").chmod(0o755)
    bare = f"export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH={tmp_path}/bare PATH={tmp_path}/bare:$PATH\n"
    for key in audit["depends_on"]:
        for shard in build.run_shards(steps[key] | {"command": bare + steps[key]["command"]}):
            assert shard.status == 0 and shard.text.count(" PASSED") == 1, shard.text
    audited = build.run(audit)
    assert audited.status == 0 and audited.text.count("ran exactly once") == 4, audited.text
    assert build.annotations[-1]["style"] == "success"

    assert "Not audited" in build.run(audit, BUILDKITE_API_TOKEN="").text and build.jobs[-1].status == 0


class Recorded:
    """Runs the plugin in this process, with a script in the agent's place."""

    def __init__(self, project, folder, monkeypatch, api):
        self.project, self.folder, self.monkeypatch, self.api = project, folder, monkeypatch, api
        monkeypatch.setenv("BUILDKITE_ORGANIZATION_SLUG", "acme")
        monkeypatch.setenv("BUILDKITE_PIPELINE_SLUG", "ci")
        project.write(folder / "buildkite-agent", RECORDER).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        commit_all(project.root)

    def run(self, *arguments, status=0, **more):
        given = options(*arguments, **more, **{"api-url": self.api.url})
        self.monkeypatch.setenv("BUILDKITE_PLUGIN_CONFIGURATION", json.dumps(given))
        return self.project.run("plugin", status=status).stderr

    @property
    def uploads(self):
        return [yaml.safe_load(path.read_text()) for path in sorted(self.folder.glob("upload-*"))]

    @property
    def steps(self):
        return [step for upload in self.uploads for step in flattened(upload["steps"])]

    @property
    def sharded(self):
        return [step["key"] for step in self.steps if "parallelism" in step]


@pytest.fixture
def agent(ci, tmp_path, monkeypatch, api):
    return Recorded(ci, tmp_path / "agent", monkeypatch, api)


def test_the_checkout_is_put_back_and_a_second_run_does_nothing(ci, agent, tmp_path):
    generator = [f"cp {AREA} {tmp_path}/seen.yaml", GENERATE, UPLOAD]
    agent.run(generator)
    seen = yaml.safe_load((tmp_path / "seen.yaml").read_text())["steps"]
    assert seen[0]["automatic_shard"] is False and seen[-1] == STEPS[-1] and is_pristine()
    assert (agent.folder / "calls").read_text() == "pipeline upload --log-level info\n"
    assert "already run" in agent.run(generator) and len(audits(agent.steps)) == 2


def test_a_long_file_is_parted_only_for_a_step_that_has_automatic_shard_on(ci, agent):
    steps = [
        {"label": key, "automatic_shard": key == "on", "commands": ["pytest t/test_a.py"]} for key in ("on", "off")
    ]
    ci.write(AREA, yaml.safe_dump({"group": "Area", "steps": steps}))
    ci.write(SETTINGS, "steps: {'off': {budget: 15m}}")
    ci.write("long.json", json.dumps({f"t/test_a.py::test_{name}": 600 for name in "xy"}))
    agent.run(timings="long.json", step=["on", "off"])
    assert agent.sharded == ["on"] and "split_within" in (agent.folder / "annotation").read_text()


def test_a_retry_does_not_upload_what_a_failed_generator_had(agent, monkeypatch):
    generator = [GENERATE, UPLOAD, '[ "$BUILDKITE_RETRY_COUNT" = 1 ] || exit 7']
    agent.run(generator, status=7)
    first = agent.steps
    monkeypatch.setenv("BUILDKITE_RETRY_COUNT", "1")
    agent.run(generator)
    assert first and agent.steps == first


def test_a_change_that_was_there_before_stays_in_sight(ci, agent):
    ci.write(AREA, before := ci.read(AREA) + "# edited by a hook\n")
    agent.run(["git diff --name-only | grep area.yaml"])
    assert ci.read(AREA) == before


def test_named_jobs_behind_block_steps_get_one_audit(agent):
    agent.run(step="optional", style="jobs")
    assert [audit["depends_on"] for audit in audits(agent.steps)] == [
        ["optional--shard-1-of-2", "optional--shard-2-of-2"]
    ]


def test_an_audit_has_the_planning_steps_fields_with_their_types(ci, agent):
    given = options(**{"api-url": agent.api.url})
    pod = {"kubernetes": {"podSpec": {"hostNetwork": True, "priority": 3}}}
    ci.write(".buildkite/pipeline.yml", json.dumps({"steps": [{"plugins": [pod, {VENDORED: given}]}]}))
    agent.run()
    assert [audit["plugins"][0] for audit in audits(agent.steps)] == [pod, pod]


def test_step_limits_the_plan_to_what_it_names(agent):
    agent.run(step="not-asked")
    assert agent.sharded == ["not-asked"]


def test_a_steps_own_budget_outranks_the_plugins(agent):
    agent.run(budget="2h")
    assert agent.sharded == ["whole", "amd-whole"]


def test_vllms_default_opts_in_all_but_those_that_opt_out(ci, agent):
    ci.write(".buildkite/ci_config.yaml", "automatic_shard_default: true\n")
    ci.write(AREA, yaml.safe_dump({"group": "Area", "steps": [STEPS[0] | {"automatic_shard": False}, STEPS[-1]]}))
    agent.run()
    assert agent.sharded == ["not-asked"]


def test_shards_are_given_up_for_the_quota_with_their_mirrors(agent):
    assert "given up" in agent.run(**{"max-jobs": 15})
    assert agent.sharded == ["optional"]


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        (SETTINGS, "budgit: 5m\n", "budgit"),
        ("timing_data/broken.jsonl", "{", "the history cannot be read"),
        (".git/index.lock", "", "`git update-index` failed"),
    ],
)
def test_the_generator_runs_on_untouched_files_if_planning_fails(ci, agent, tmp_path, file, text, said):
    ci.write(file, text)
    assert said in agent.run([f"cp {AREA} {tmp_path}/seen.yaml", "exit 9"], status=9)
    assert (tmp_path / "seen.yaml").read_text() == git("show", f"HEAD:{AREA}")
    assert "untouched files" in (agent.folder / "annotation").read_text()


def test_a_write_that_fails_takes_back_those_before_it(ci, agent, monkeypatch):
    ci.write(".buildkite/test_areas/last.yaml", yaml.safe_dump({"group": "B", "steps": [STEPS[2] | {"key": "b"}]}))
    commit_all(ci.root)

    def disk_is_full(path, text):
        if path.name == "last.yaml":
            raise OSError("no space left")
        write_atomically(path, text)

    monkeypatch.setattr("shardplan.cli.plugin.generate.write_atomically", disk_is_full)
    assert "no space left" in agent.run()
    assert agent.steps and not agent.sharded and is_pristine()


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_job_that_is_stopped_leaves_nothing_for_the_next(ci, agent, tmp_path, signal):
    before = ci.read(AREA)
    configuration = json.dumps(options([f"kill -{signal} $PPID"], **{"api-url": agent.api.url}))
    env = with_our_python(BUILDKITE_PLUGIN_CONFIGURATION=configuration, TMPDIR=tmp_path)
    assert subprocess.run([sys.executable, "-m", "shardplan", "plugin"], env=env).returncode != 0
    if signal == "KILL":
        assert ci.read(AREA) != before
        git("checkout", "-f", "HEAD")
    assert ci.read(AREA) == before and not git("status", "--porcelain")


def test_a_piped_upload_with_other_keys_is_audited_and_a_dry_run_is_not(ci, agent):
    plain = {"steps": [{"key": "whole", "commands": [command.replace(" t/", " tests/t/") for command in TWO]}]}
    ci.write("steps.yml", yaml.safe_dump(plain))
    renamed = "sed 's/key: whole/key: py3-whole/' steps.yml | buildkite-agent pipeline upload"
    agent.run(["buildkite-agent pipeline upload --dry-run < steps.yml", renamed], pipeline="steps.yml")
    assert [audit["depends_on"] for audit in audits(agent.steps)] == [["py3-whole"]]


def test_an_upload_that_goes_past_us_gets_a_warning(agent):
    assert "not audited" in agent.run([GENERATE])


def test_no_generator_and_no_step_that_opts_in(ci, agent):
    assert "needs a `generator`" in agent.run([], status=2)
    ci.write(AREA, yaml.safe_dump({"group": "Area", "steps": STEPS[-1:]}))
    assert "no step has opted in" in agent.run() and [step["key"] for step in agent.steps] == ["not-asked"]


def test_shared_steps_go_through_the_generator_with_their_plans(agent):
    agent.run(share=True)
    steps = {step["key"]: step for step in agent.steps}
    for key in ("cut-1-5", "amd-cut-1-5", "whole", "amd-whole"):
        assert "if ! shardplan_skips" in str(steps[key]) and "SHARDPLAN_BUNDLE=" in str(steps[key])
        assert key in audits(agent.steps)[0]["depends_on"]
    assert is_pristine()


def test_with_no_token_no_audit_is_added(agent, monkeypatch):
    monkeypatch.delenv("BUILDKITE_API_TOKEN")
    assert "Not audited: 5 sharded steps" in agent.run()
    assert len(agent.sharded) == 5 and not audits(agent.steps)


def test_one_audit_serves_the_steps_of_all_groups_that_wait_for_the_same(ci, agent):
    for name in "bc":
        steps = [STEPS[2] | {"key": f"{name}-optional"}, STEPS[2] | {"key": name, "optional": False}]
        ci.write(f".buildkite/test_areas/{name}.yaml", yaml.safe_dump({"group": name, "steps": steps}))
    ci.write(AREA, yaml.safe_dump({"group": "Area", "steps": []}))
    commit_all(ci.root)
    agent.run(
        ["sed -i 's/^  key: \\(.\\)$/&\\n  depends_on: image/' .buildkite/test_areas/[bc].yaml", GENERATE, UPLOAD]
    )
    assert sorted(audit["depends_on"] for audit in audits(agent.steps)) == [["b", "c"], ["b-optional"], ["c-optional"]]


def test_a_step_stays_with_automatic_shard_where_that_does_as_well(ci, agent):
    ci.write("even.json", json.dumps({"t/test_a.py": 720, "t/test_b.py": 720}))
    agent.run(timings="even.json")
    assert "optional" not in agent.sharded and "whole" in agent.sharded


@pytest.mark.parametrize(
    ("plugin", "is_shortened"),
    [
        ({"docker#v5": {"image": "x", "propagate-environment": True}}, [True, False]),
        ({"docker#v5": {"image": "x"}}, [False, False]),
        ({"kubernetes": {}}, [True, True]),
    ],
)
def test_the_runtime_goes_up_once_for_the_steps_that_the_pipelines_variables_reach(agent, plugin, is_shortened):
    add_plugin = f"""sed -i 's/^    key: .*/&\\n    plugins: [{json.dumps(plugin)}]/' "$OUT" """
    agent.run([GENERATE, add_plugin, UPLOAD])
    sizes = [len(str(step)) for step in agent.steps if step["key"].endswith("cut-1-5")]
    assert [size < 5000 for size in sizes] == is_shortened
    assert len(agent.uploads[0].get("env", {})) == any(is_shortened)


def test_times_come_from_the_endpoint_and_a_step_with_none_stays(ci, agent):
    with TimingEndpoint() as endpoint:
        endpoint.add_build("optional", [(command, f"{command.split()[-1]}::test_it", 540) for command in TWO])
        agent.run(endpoint=endpoint.url, timings="none")
    assert agent.sharded == ["optional"]


def test_a_smaller_job_fails_on_a_skip_but_its_mirror_does_not(ci, new_build, api):
    step = {**STEPS[0], "key": "cut", "num_devices": 4, "mirror": {"amd": {"device": "mi300_4"}}}
    ci.write(AREA, yaml.safe_dump({"group": "Area", "steps": [step]}))
    ci.write(SETTINGS, "steps: {cut: {needs_gpus: {test_a.py: 2}, sizes: {2: {num_devices: 2}}}}")
    ci.write("tests/t/test_a.py", "import pytest\ndef test_it(): pytest.skip()\n")
    build = new_build(api)
    job = build.run({"plugins": [{VENDORED: options(**{"api-url": api.url})}]})
    assert job.status == 0, job.text
    (audit,) = audits(build.steps)
    jobs = {step["key"]: build.run(step) for step in build.steps if step["key"] in audit["depends_on"]}
    assert len(jobs) == 4 and [key for key, job in jobs.items() if job.status] == ["cut--shard-2-of-2"]
    assert "was skipped on this 2-GPU job" in jobs["cut--shard-2-of-2"].text
