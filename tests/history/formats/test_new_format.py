"""A new timing format is one new file in `shardplan/formats/`."""

from tests.added_module import run_with_module

# JSON Lines, so the readers of whole JSON files must let it pass.
TOY_FORMAT = """
import json

from shardplan.history.formats.base import Format
from shardplan.history.formats.seconds import checked_seconds
from shardplan.model.job import Run


def _recognise(file):
    return file.opening.startswith('{"toy":')


def _read(file, context):
    tests = {}
    for number, line in enumerate(file.text.splitlines(), 1):
        result = json.loads(line)
        tests[result["toy"]] = checked_seconds(result["ms"] / 1000, f"{file.name}:{number}")
    return context.jobs_of_report(file, Run(tests=tests), "toy")


FORMAT = Format("toy report", "toy lines", precedence=55, recognise=_recognise, read=_read)
"""
REPORT = '{"toy": "t/test_a.py", "ms": 90000}\n{"toy": "t/test_b.py", "ms": 1500}\n'


def import_with_toy(project, text, **options):
    project.write("report", text)
    return run_with_module(project, "shardplan.history.formats", TOY_FORMAT, "import", "report", **options)


def test_its_files_are_imported(project):
    assert "not valid JSON" in project.error("import", project.write("report", REPORT))
    assert "report: toy report, 2 units" in import_with_toy(project, REPORT).stdout
    assert project.samples() == {"t/test_a.py": [90], "t/test_b.py": [1.5]}


def test_it_is_listed_in_its_place_among_what_can_be_imported(project):
    assert "a claims record, toy lines, CSV" in import_with_toy(project, "nonsense", status=2).stderr


def test_the_list_names_every_format(project):
    said = project.run("import", project.write("report", "nonsense"), status=2).stderr
    hint = (
        "Name a Buildkite job log, JUnit XML, pytest-reportlog's lines, vLLM's timings, a saved Buildkite build, "
        "CTRF, `go test -json` output, pytest-json-report's JSON, "
        ".test_durations, test-collector JSON, nested timing JSON, parallel_tests' runtime log, "
        "pytest's --durations table, a manifest, a claims record, CSV with `job` and `wall_seconds`, "
        "CSV of jobs as `NAME @QUEUE`, or CSV with `unit` and `seconds`."
    )
    assert hint in said
