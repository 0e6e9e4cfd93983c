def written(job):
    return sorted(path.name for path in (job.folder / "out").iterdir() if path.is_file())


def test_only_the_reports_that_the_step_uploads_get_the_shards_name(step):
    step.entry["reports"] = ["out/junit.xml", "out/run.log"]
    step.write("pytest.ini", "[pytest]\nlog_file = ../out/run.log\n")
    job = step.shard(1, "cd tests && pytest --junitxml=../out/junit.xml && pytest --junitxml=../out/mine.xml")
    assert job.status == 0 and written(job) == ["junit-shard1.xml", "mine.xml", "run-shard1.log"]


def test_the_reports_of_plugins_do_too(step):
    step.use("pytest_metadata.plugin", "pytest_html.plugin", "pytest_reportlog.plugin", "pytest_jsonreport.plugin")
    step.entry["reports"] = ["out/r.html", "out/r.jsonl", "out/r.json"]
    job = step.shard(0, "pytest --html=out/r.html --report-log=out/r.jsonl --json-report --json-report-file=out/r.json")
    assert job.status == 0 and written(job) == ["r-shard0.html", "r-shard0.json", "r-shard0.jsonl"], job
