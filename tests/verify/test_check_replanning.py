"""`check` asks again what `balance` asked, of the checkout as it is now."""

import pytest

from shardplan.pipeline import bundle
from tests.harness import PIPELINE, SETTINGS

PLANS = ".buildkite/shardplans"
FORMS = {"guards": (), "shared": ("--share",), "jobs": ("--style", "jobs"), "inline": ("--inline",)}


def write_step(project, *options):
    for name in "ab":
        project.write(f"t/test_{name}.py", "def test_x(): pass")
    project.write("run.sh", "pytest t\n")
    project.write(SETTINGS, "inside: [sh run.sh]")
    project.pipeline("sh run.sh")
    project.plan("--shards", 2, "--write", *options)
    assert codes(project) == []


def codes(project):
    return [finding["code"] for finding in project.json("check", status=None)["findings"]]


@pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)
def test_a_script_or_a_conftest_that_has_changed(project, options):
    write_step(project, *options)
    for name, text, found in [
        ("run.sh", "pytest t\ntwine upload dist/*\n", ["unsafe"]),
        ("run.sh", "python -E -m pytest t\n", ["unsafe"]),
        ("run.sh", "export PYTHONPATH=${PYTHONPATH:-src}\npytest t\n", ["stale-plan"]),
        ("run.sh", "pytest t --cov --cov-fail-under 90\n", ["stale-plan"]),
        ("run.sh", "echo testing\npytest -v t\n", []),
        ("t/conftest.py", "import pytest\n@pytest.fixture\ndef db(): yield", []),
        ("t/conftest.py", "import pytest\nlast = pytest.mark.order(-1)", ["stale-plan"]),
        ("t/conftest.py", "def pytest_sessionfinish(): print('done')", ["stale-plan"]),
        ("t/conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1", ["unsafe"]),
    ]:
        project.write(name, text)
        assert codes(project) == found, text


def test_a_whole_script_that_comes_to_publish_is_not_saved_by_its_guard(project):
    project.write("run.sh", "pytest t\n")
    project.pipeline("pytest a", "sh run.sh")
    project.plan("--shards", 2, "--write")
    project.write("run.sh", "pytest t\ntwine upload dist/*\n")
    assert codes(project) == ["unsafe"]


def test_a_runtime_that_is_missing_or_edited(project):
    write_step(project)
    text = project.read(f"{PLANS}/runtime.sh")
    project.write(f"{PLANS}/runtime.sh", text.replace("\n", "\r\n").encode())
    assert codes(project) == []
    project.write(f"{PLANS}/runtime.sh", f"{text}:\n".encode())
    assert codes(project) == ["stale-runtime"]
    project.plan("--shards", 2, "--write")
    assert codes(project) == []
    (project.root / PLANS / "runtime.py").unlink()
    assert codes(project) == ["stale-runtime"]


def test_an_inline_runtime_of_another_release(project):
    write_step(project, "--inline")
    packed = project.step()["env"]["SHARDPLAN_BUNDLE"]
    older = bundle.pack(bundle.unpack(packed) | {"runtime.sh": ":"}, {})
    project.write(PIPELINE, project.read().replace(packed, older).encode())
    assert codes(project) == ["stale-runtime"]


def test_a_plan_that_parts_a_file_needs_the_setting_that_allowed_it(project, suite):
    project.write(SETTINGS, "split_within: [t/test_a.py]")
    suite.even(files=1)
    assert codes(project) == []
    project.write(SETTINGS, "split_within: []")
    assert codes(project) == ["stale-plan"]
