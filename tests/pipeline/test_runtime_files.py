from shardplan.pipeline import bundle

SHARING_SCRIPT = ".buildkite/shardplans/runtime/share.sh"


def test_only_a_shared_step_brings_the_code_for_sharing(project, suite):
    for name in "ab":
        suite.add(name, "one")
    project.pipeline("pytest t")
    project.run("balance", "--shards", 2, "--write")
    assert not list(project.root.glob(".buildkite/shardplans/runtime/**/share*"))
    assert [job.status for job in suite.build()] == [0, 0]

    for flag, is_there in {"--no-share": False, "--share": True}.items():
        project.run("balance", "--shards", 2, flag, "--inline", "--write")
        assert ("runtime/share.sh" in bundle.unpack(project.step()["env"]["SHARDPLAN_BUNDLE"])) == is_there


def test_code_for_sharing_that_is_checked_in_stays_of_the_same_release(project, suite):
    for name in "ab":
        suite.add(name, "one")
    project.pipeline("pytest t")
    project.write(SHARING_SCRIPT, "older")
    project.run("balance", "--shards", 2, "--write")
    assert "shardplan_skips" in project.read(SHARING_SCRIPT)
