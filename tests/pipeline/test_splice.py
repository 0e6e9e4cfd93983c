import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.harness import PIPELINE, SETTINGS, ran

FORMS = {
    "list": "steps:\n  - label: ':x: Tests'  # on the label\n    # above\n    commands:\n      # first\n      - pytest a  # trailing\n\n      - 'pytest b'\n      - \"pytest c\"\n  # after\n  - wait\n",
    "commands first": "steps:\n- commands:\n  - pytest a\n  - pytest b\n  - pytest c\n  name: Tests",
    "folded": "steps:\n- label: >-\n    Tests\n  commands:\n  - >-\n    pytest a\n    -v\n\n  # between\n  - pytest b\n    -v\n  - |\n    pytest c\n",
    "script": "steps:\n- label: Tests\n  command: |  # header\n    # inside\n    set -u\n\n    pytest a  # trailing\n    pytest b \\\n      -v\n    pytest c\n  # after\n  key: k\n",
    "script in a list": "steps:\n- commands:\n  - |\n    pytest a\n    pytest b\n    pytest c\n",
    "quoted script": 'steps:\n- command: "pytest a\\npytest b\\npytest c"\n',
    "flow": 'steps:\n- {label: "Tests", commands: ["pytest a", "pytest b", "pytest c"]}\n',
    "json": '{"steps": [{"label": "Tests", "commands": ["pytest a", "pytest b", "pytest c"]}]}\n',
    "group": "steps:\n- group: G\n  steps:\n  - label: Tést 🚀\n    command:\n    - pytest a\n    - pytest b\n    - pytest c\n",
    "bare list": "- label: Tests\n  commands:\n  - pytest a\n  - pytest b\n  - pytest c\n",
    "merged defaults": "x: &x\n  agents: {queue: gpu}\nsteps:\n- <<: *x\n  commands:\n  - &setup set -u\n  - pytest a\n  - pytest b\n  - pytest c\n  - *setup\n",
}
SAVED_AS = {
    "lf": lambda text: text,
    "crlf and bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
}


def first_step(text):
    found = yaml.safe_load(text)
    step = (found if isinstance(found, list) else found["steps"])[0]
    return step["steps"][0] if "steps" in step else step


def line_ends(text):
    return set(re.findall(r"\r\n|\r|\n", text))


def comments(text):
    """Those of the pipeline's author."""
    text = re.sub(r"# (shardplan wrote|unsharded:)[^\r\n]*", "", text)
    return [line[line.index("# ") :].strip() for line in text.splitlines() if "# " in line]


@pytest.mark.parametrize("saved_as", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_shards_and_comes_back_byte_for_byte(project, form, saved_as):
    original = saved_as(form)
    project.write(PIPELINE, original.encode())
    for count in (2, 3):
        project.run("balance", "--shards", count, "--write")
        written = project.read()
        assert first_step(written)["parallelism"] == count
        assert ran(project.build(first_step(written))) == ["a", "b", "c"]
        assert comments(written) == comments(original)
        assert line_ends(written) == line_ends(original)
        project.run("balance", "--shards", count, "--write")
        assert project.read() == written
    project.run("balance", "--shards", 1, "--write")
    assert project.read() == original


@pytest.mark.parametrize("line_end", ["\r", "\x85", "\u2028"])
def test_git_applies_the_diff_of_a_file_with_unusual_line_ends(project, line_end):
    project.write(PIPELINE, FORMS["bare list"].replace("\n", line_end).encode())
    diff = project.json("balance", "--shards", 2, "--diff")["diff"].encode()
    subprocess.run(["git", "apply"], input=diff, cwd=project.root, check=True)
    assert ran(project.build(first_step(project.read()))) == ["a", "b", "c"]


def test_plain_output_passes_the_official_schema(project):
    for at, form in enumerate(form for form in FORMS.values() if "steps" in form):
        project.write(f"pipelines/{at}.yml", form.encode())
    project.run("balance", "--shards", 2, "--write")
    files = sorted(project.root.glob("pipelines/*"))
    assert all("parallelism" in path.read_text() for path in files)
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.buildkite", *files]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


SHARED = """\
    steps:
    - &first
      label: One
      commands: &tests
      - pytest a
      - pytest b
    - label: Two
      commands: *tests
    """


def test_steps_that_share_commands_are_each_written_out(project):
    project.write(PIPELINE, SHARED)
    project.run("balance", "--shards", 2, "--write")
    assert [ran(project.build(project.step(at))) for at in (0, 1)] == [["a", "b"]] * 2
    assert [project.step(at)["parallelism"] for at in (0, 1)] == [2, 2]


def test_an_anchor_is_not_edited_under_another_step(project):
    before = project.write(PIPELINE, SHARED).read_bytes()
    assert "line 8 reuses it" in project.plan("--shards", 2, "--write", "--step", "one", status=1)["reason"]
    assert project.read().encode() == before


def test_merged_commands_and_count_are_overridden_not_edited(project):
    base = "base: &base\n  parallelism: 3\n  commands: [pytest a, pytest b]\n"
    project.write(PIPELINE, base + "steps:\n- <<: *base\n  label: One\n")
    project.run("balance", "--shards", 2, "--write")
    assert project.read().startswith(base)
    assert ran(project.build(project.step())) == ["a", "b"]
    project.run("balance", "--shards", 1, "--write")
    assert (project.step()["parallelism"], project.step()["commands"]) == (1, ["pytest a", "pytest b"])


def test_json_stays_json_when_its_last_items_go(project):
    steps = [{"key": "tests", "commands": ["pytest a", "pytest b", "echo publish"]}]
    project.write(PIPELINE, json.dumps({"steps": steps}))
    project.write(SETTINGS, "after: [echo publish]")
    project.run("balance", "--shards", 2, "--style", "jobs", "--write")
    project.run("balance", "--shards", 1, "--write")
    assert json.loads(project.read()) == {"steps": steps}


def test_a_script_that_ends_the_file_with_no_line_break_gets_its_follow_up(project):
    project.write(PIPELINE, "steps:\n- key: tests\n  command: |\n    pytest a\n    pytest b\n    echo publish")
    project.write(SETTINGS, "after: [echo publish]")
    project.run("balance", "--shards", 2, "--write")
    assert ran(project.build(project.step())) == ["a", "b"] and project.step(1)["commands"][-1] == "echo publish"


@pytest.mark.parametrize("form", ["list", "script"])
def test_each_comment_among_the_tests_is_written_once_through_every_form(project, form):
    project.write(PIPELINE, FORMS[form].replace("    # inside\n    set -u\n\n", "    # inside\n").encode())
    among_the_tests = {"# first", "# inside", "# trailing"} & set(comments(project.read()))
    for options in (["--style", "guards"], ["--style", "jobs"], ["--style", "guards", "--share"]):
        project.run("balance", "--shards", 3, "--write", *options)
        assert [comments(project.read()).count(comment) for comment in among_the_tests] == [1, 1]


def test_all_of_vllm(project, shared_data):
    shutil.copytree(shared_data / "vllm-pipelines", "pipelines", copy_function=shutil.copyfile)
    (project.root / "pipelines").chmod(0o755)

    def texts():
        return {path.name: path.read_text() for path in sorted(project.root.glob("pipelines/*"))}

    def commands(files):
        steps = [step for text in files.values() for step in yaml.safe_load(text)["steps"]]
        return [(s["label"], s["commands"], s.get("mirror", {}).get("amd", {}).get("commands")) for s in steps]

    original = texts()
    plans = project.json("balance", "--shards", 2, "--write", "--take-over")["steps"]
    sharded = texts()
    steps = [step for text in sharded.values() for step in yaml.safe_load(text)["steps"]]
    assert (len(original), len(steps)) == (37, 308)
    assert sum(step.get("parallelism") == 2 for step in steps) >= 100
    assert all(plan["reason"] for plan in plans if len(plan["shards"]) < 2 and not plan["key"].startswith("amd-"))
    assert [comments(text) for text in sharded.values()] == [comments(text) for text in original.values()]
    project.run("balance", "--shards", 2, "--write", "--take-over")
    assert texts() == sharded
    project.run("balance", "--shards", 1, "--write")
    assert commands(texts()) == commands(original)
