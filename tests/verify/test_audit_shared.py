"""Real builds of a step that shares work, audited from each kind of evidence."""

import json
import re
import shutil

import pytest

from shardplan.runtime.ownership import digested
from tests.harness import SAMPLES
from tests.logs import stamp
from tests.verify.audits import codes, found
from tests.verify.shared_builds import CUT, IDS, ONE, TESTS, TWO, Build, write_project

A, B, C, D = (f"t/test_{name}.py" for name in "abcd")


@pytest.fixture(params=["folder", "logs", "both", "Buildkite"])
def evidence(request):
    """Gives the arguments that name a build's evidence."""

    def arguments(build):
        if request.param == "Buildkite":
            return build.publish(request.getfixturevalue("api"), request.getfixturevalue("host"))
        return {"folder": [build.folder()], "logs": ["logs"], "both": ["logs", build.folder()]}[request.param]

    return arguments


def audit_of(build, *arguments, status=0):
    (audit,) = build.project.json("audit", *arguments, status=status)["steps"]
    return audit


def messages(build, *arguments):
    findings = build.project.json("audit", *arguments, status=1)["findings"]
    return {finding["test"]: f"{finding['code']}: {finding['message']}" for finding in findings}


def until(build, count):
    """The build as it was when this many jobs had run."""
    build.lose(*(job.name for job in build.jobs[count:]))
    del build.jobs[count:]
    return build


def test_every_test_ran_once_across_attempts(retried, evidence):
    arguments = evidence(retried)
    audit = audit_of(retried, *arguments)
    retried.lose_the_pipeline()
    assert audit_of(retried, *arguments) == audit
    assert (audit["key"], audit["tests"], audit["commands"]) == ("tests", 8, 2)
    assert (audit["proved"], audit["collections_proved"], audit["shared"]) == (["tests", "commands"], True, True)
    assert [(shard["state"], shard["attempts"]) for shard in audit["shards"]] == [("passed", n) for n in (2, 3, 2)]
    again = 4 if arguments == ["logs"] else 7  # The killed job printed no manifest.
    assert f"{again} tests and 2 commands ran again on the same shard, in a retry." in audit["notes"]


def test_lines_that_all_have_one_timestamp_or_none(retried):
    for replacement in (stamp(0).encode(), b""):
        for path in (retried.project.root / "logs").iterdir():
            path.write_bytes(re.sub(rb"\x1b_bk;t=\d+\x07", replacement, path.read_bytes()))
        assert audit_of(retried, "logs")["tests"] == 8


def test_logs_that_do_not_show_the_script(retried):
    retried.lose_the_pipeline()
    retried.lose("s2r0")
    for path in (retried.project.root / "logs").iterdir():
        log = path.read_bytes()
        path.write_bytes(log[log.rindex(b"\x1b_bk", 0, log.index(b"shardplan claim")) :])
    audit = audit_of(retried, "logs")
    assert (audit["key"], audit["tests"], audit["commands"]) == ("tests", 8, 2)


def test_earlier_attempts_that_left_nothing_are_no_finding(retried, evidence):
    retried.lose("s0r0", "s1r0", "s1r1", "s2r0")
    audit = audit_of(retried, *evidence(retried))
    assert (audit["tests"], audit["commands"]) == (8, 2)


def test_what_is_left_by_shards_that_stopped_was_not_reached(retried, evidence):
    findings = found(retried.project, *evidence(until(retried, 2)))
    assert {code for code, test in findings if test} == {"not-reached"}
    names = {test for _, test in findings}
    assert {ONE, TWO} < names and any(name.startswith((CUT, D)) for name in names if name)
    assert not any(name.startswith((A, B)) for name in names if name)


def test_a_command_that_failed_under_errexit_ran_only_if_a_log_shows_it(retried):
    retried.lose("s1r2")
    assert found(retried.project, "logs") == []
    assert messages(retried, retried.folder()) == {TWO: f"not-reached: `{TWO}` failed or was stopped, on shard 1"}


def test_a_shard_that_left_nothing_is_missing(retried, evidence):
    retried.lose("s2r0", "s2r1")
    assert found(retried.project, *evidence(retried)) == [("missing-shard", None)]


def test_the_units_of_a_shard_that_left_nothing_are_missing(retried, evidence):
    retried.lose("s1r0", "s1r1", "s1r2")
    said = messages(retried, *evidence(retried))
    assert set(said) == {None, ONE, TWO, CUT, f"{B}::test_x"}
    assert said[ONE] == f"missing-test: `{ONE}` was claimed on shard 1, and nothing shows that it ran"


def test_a_shard_that_failed_in_its_set_up_lost_nothing(retried, api, host):
    until(retried, 6)
    for arguments in (["logs"], retried.publish(api, host)):
        assert [shard["state"] for shard in audit_of(retried, *arguments)["shards"]] == ["passed", "passed", "failed"]


def test_no_test_is_reached_where_every_shard_fails_in_its_set_up(project, api, host):
    write_project(project, "--share")
    build = Build(project)
    assert [build.run(shard, BROKEN=1) for shard in range(3)] == [1, 1, 1]
    for arguments in (["logs"], build.publish(api, host)):
        assert messages(build, *arguments) == {None: "not-reached: no test ran: no shard got past its set-up"}


def test_manifests_with_no_claims_record(retried):
    folder = retried.folder("s0r0", "s0r1", "s1r0", "s1r1")
    for path in folder.glob("*-claims-*"):
        path.unlink()
    assert found(retried.project, folder) == sorted(
        [("missing-shard", None), ("no-evidence", ONE), ("no-evidence", TWO)], key=str
    )


def test_a_unit_that_ran_on_two_shards_is_named_with_its_cause(doubled, evidence):
    said = messages(doubled, *evidence(doubled))
    assert set(said) == {*TESTS, ONE, TWO}
    no_store = "ran on shard 0, 1, 2. Shard 1 had no store: SHARDPLAN_SHARE is not set"
    assert said[TESTS[2]] == f"doubled-test: {TESTS[2]} {no_store}"
    assert said[ONE] == f"doubled-test: `{ONE}` {no_store}"
    assert "ran on shard 0, 2. No shard recorded a fault, so they may have used different stores" in said[TESTS[0]]


def test_a_fault_in_the_store_is_the_cause(doubled):
    doubled.edit("s2r0", "manifest", lambda manifest: manifest.update(store_fault="Redis did not answer in 5 s"))
    assert messages(doubled, doubled.folder())[TESTS[0]].endswith("failed on shard 2: Redis did not answer in 5 s")


def test_cases_with_random_ids_are_doubled_by_their_number(doubled):
    def rename(manifest):
        manifest["tests"] = {name.replace("[", "[other"): result for name, result in manifest["tests"].items()}

    doubled.edit("s2r0", "manifest", rename)
    assert "has 2 cases, but 4 ran, on shard 0, 2" in messages(doubled, doubled.folder())[f"{A}::test_x"]


def test_what_only_an_earlier_attempt_ran_is_doubled_too(retried):
    def take_a(manifest):
        manifest["tests"].update({name: ["passed", 0] for name in TESTS[:2]})

    retried.edit("s0r0", "manifest", take_a)
    assert found(retried.project, retried.folder()) == [("doubled-test", name) for name in sorted(TESTS[:2])]


@pytest.mark.parametrize(("name", "outcome"), [(IDS[0], "PASSED"), (A, "..")], ids=["-v", "plain"])
def test_what_only_the_log_of_a_killed_job_shows_is_doubled_too(retried, name, outcome):
    log = retried.project.root / "logs/s0r0.log"
    log.write_bytes(log.read_bytes().replace(f"{IDS[4]} PASSED".encode(), f"{name} {outcome}".encode()))
    assert found(retried.project, "logs") == [("doubled-test", digested(name))]


def test_a_step_with_no_store_shared_nothing(doubled):
    for arguments in ("logs/s1r0.log", doubled.folder("s1r0")):
        note = "The shards shared nothing, since no job had a store: SHARDPLAN_SHARE is not set."
        assert note in audit_of(doubled, arguments, status=1)["notes"]


def test_collections_are_compared_among_the_shards_that_had_the_session(retried):
    retried.edit("s0r1", "manifest", lambda manifest: manifest.update(collection_digest="other"))
    assert found(retried.project, retried.folder()) == [("different-collections", CUT)]


def test_a_test_that_no_shard_took(retried):
    retried.edit("s0r1", "manifest", lambda manifest: manifest["tests"].pop(TESTS[-1]))
    assert found(retried.project, retried.folder()) == [("missing-test", CUT)]


def test_two_jobs_as_one_shard_and_two_plans(retried):
    folder = retried.folder()
    record = json.loads(next(folder.glob("tests-2-claims-*")).read_text())
    (folder / "twin.json").write_text(json.dumps(record | {"job": "twin", "plan": "another"}))
    assert codes(retried.project, folder) == ["different-plans", "doubled-shard", "missing-test"]


def test_an_earlier_build_in_the_folder_is_left_out(retried):
    folder = retried.folder()
    for path in list(folder.iterdir()):
        data = json.loads(path.read_text())
        (folder / f"old-{path.name}").write_text(json.dumps(data | {"build": "0", "plan": "old"}))
    assert "Left out 12 manifests of an earlier run" in audit_of(retried, folder)["notes"][-1]


def test_an_earlier_run_with_no_build_number_is_left_out(doubled):
    folder = doubled.folder()
    for path in list(folder.iterdir()):
        data = json.loads(path.read_text()) | {"build": ""}
        path.write_text(json.dumps(data))
        earlier = {"began": data["began"] - 9999, "job": "old", "run": f"old {path.name}", "attempt": path.name}
        (folder / f"old-{path.name}").write_text(json.dumps(data | earlier))
    assert codes(doubled.project, folder) == ["doubled-test"]
    assert "Left out 6 manifests" in audit_of(doubled, folder, status=1)["notes"][-1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"shardplan_claims": 2}, "has format 2, from a newer shardplan"),
        ({"shard": 3}, "its shard is 3, but it has only 3"),
        ({"claims": {"nowhere": {"outcome": "taken"}}}, "its claim 'nowhere' is not among its plan's commands"),
        ({"claims": {"x": {"outcome": "lost"}}}, "is not a whole claims record (claims.x.outcome"),
        ({"commands": None}, "is not a whole claims record (commands"),
    ],
)
def test_a_wrong_claims_record_is_named(retried, change, said):
    path = retried.edit("s2r1", "claims", lambda record: record.update(change))
    for command in ("audit", "import"):
        error = retried.project.error(command, path)
        assert path.name in error and said in error


def test_a_claims_record_that_is_cut_off(retried):
    path = retried.edit("s2r1", "claims", lambda record: None)
    for length in (200, 0):
        path.write_text(path.read_text()[:length])
        assert f"{path.name}:1: is cut off" in retried.project.error("audit", path.parent)


def test_a_baseline(retried):
    project = retried.project
    project.write("all.txt", "\n".join(IDS))
    project.write("more.txt", "\n".join([*IDS, f"{D}::test_gone"]))
    assert found(project, "logs", "--baseline", "all.txt") == []
    assert found(project, "logs", "--baseline", "more.txt") == [("missing-test", f"{D}::test_gone")]


def test_who_ran_what(retried):
    folder = retried.folder()
    units = [[(unit["unit"], unit["owner"], unit["retry"]) for unit in shard["units"]] for shard in audit_of(retried, folder)["shards"]]  # fmt: skip
    assert units == [
        [(unit, 2, retry) for retry in (0, 1) for unit in (C, D)],
        [(A, 0, 0), (B, 1, 0), *((unit, int(unit != A), retry) for retry in (1, 2) for unit in (A, B, ONE, TWO))],
        [],
    ]
    sentence = f"Shard 1, in 3 attempts, ran 4 units, 1 of them from other shards: `{A}` (from shard 0), `{B}`, `{ONE}`"
    assert sentence in retried.project.run("audit", folder).stdout
    assert sentence in retried.project.run("audit", folder, "--format", "markdown").stdout


def test_after_a_retry_only_the_whole_step_has_a_forecast(retried):
    audit = audit_of(retried, "logs", "--timings", "made-up.csv")
    assert audit["forecast_s"] == pytest.approx(2200, rel=0.05)
    assert [(shard["forecast_s"], shard["wall_s"]) for shard in audit["shards"]] == [(None, None)] * 3


def test_the_samples_of_format_3_open(project):
    folder = SAMPLES / "format-3" / "shardplan-manifests"
    (audit,) = project.json("audit", folder)["steps"]
    assert (audit["proved"], audit["shards"][0]["attempts"]) == (["tests", "commands"], 2)
    retry = [(unit["unit"], unit["owner"]) for unit in audit["shards"][0]["units"] if unit["retry"]]
    assert retry == [("t/a_check.py", 1), ("t/b_check.py", 1), ("true last &", 0)]
    project.run("import", folder)
    # The retry skipped d, so this build is no sample of the whole command.
    timed = sorted(name for name, seconds in project.samples().items() if seconds and name.startswith(("t/", "pytest")))
    assert (audit["tests"], timed) == (4, [f"t/{name}_check.py::test_one" for name in "abc"])


def test_a_retry_of_format_3_that_skipped_every_command_as_passed(project):
    folder = shutil.copytree(SAMPLES / "format-3" / "shardplan-manifests", project.root / "stored")
    record = json.loads((folder / "tests-1-claims-job1-0.json").read_text())
    for claim in record["claims"].values():
        if "status" in claim:
            del claim["status"], claim["seconds"]
            claim["outcome"] = "passed"
    (folder / "tests-1-claims-job3-1.json").write_text(json.dumps(record | {"job": "job3", "retry": 1}))
    assert found(project, folder) == []
    for path in folder.glob("*-job[01]-0.json"):
        path.unlink()
    assert project.json("audit", folder)["steps"][0]["tests"] == 4


def test_files_that_name_no_build_join_that_of_their_job(retried, api, host):
    """A container needs no build number to share work."""
    folder = retried.folder()
    for path in folder.iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"build": ""}))
    audit = audit_of(retried, folder, *retried.publish(api, host))
    assert (audit["build"], audit["tests"], audit["commands"]) == ("1", 8, 2)
