import os
import pty
import re
import subprocess
import sys

import pytest

from tests.harness import PIPELINE, REPOSITORY, SETTINGS, with_our_python

LORA = "pipelines/lora.yaml"
GPTOSS = "pytest -v -s -x lora/test_gptoss_tp.py"
MINUTES = dict(
    zip(
        "chatglm3_tp llama_tp qwen3_with_multi_loras olmoe_tp gptoss_tp qwen35_densemodel_lora gemma4_tp".split(),
        [2.5, 7.4, 6.0, 4.1, 12.2, 4.2, 7.9],
        strict=True,
    )
)
BOMB = (
    "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)) + "steps: []"
)


def test_the_reference_case(example):
    plan = example.plan("--budget", "20m")
    assert (plan["status"], len(plan["shards"]), plan["peak_gpus"]) == ("ok", 4, 16)
    assert plan["timeout_minutes"] in (25, 30)
    assert [GPTOSS] in [shard["units"] for shard in plan["shards"]]
    assert 17 * 60 <= plan["tail_wall_s"] <= 17.7 * 60
    verdicts = {row["shards"]: row["verdict"] for row in plan["sweep"]}
    assert "wall > 19m" in verdicts[3]
    assert verdicts[5] == "no faster: at the floor"


def test_the_answer_follows_the_evidence(example):
    assert len(example.plan("--budget", "60m")["shards"]) == 1
    tight = example.plan("--budget", "10m", status=1)
    assert (tight["status"], "gptoss" in tight["reason"]) == ("over_budget", True)
    calm = {f"pytest -v -s -x lora/test_{name}.py": minutes for name, minutes in MINUTES.items()}
    example.timings(calm, builds=30, setup=45, step="lora-tp-distributed")
    assert len(example.plan("--budget", "20m", "--timings", "timings.csv")["shards"]) == 3


def test_the_terminal_fits_80_columns_and_is_the_same_each_time(example):
    shown = example.run("balance", "--budget", "20m").stdout
    assert shown.startswith("lora-tp-distributed: 4 shards meet 20m")
    assert "thin" in shown
    assert max(map(len, shown.splitlines())) <= 80
    again = subprocess.run(
        ["shardplan", "balance", "--budget", "20m"], env=with_our_python(PYTHONHASHSEED=7), capture_output=True
    )
    assert again.stdout.decode() == shown


@pytest.mark.parametrize("budget", ["20 min", "1200s", "0h20m", "20M"])
def test_spellings_of_a_budget(example, budget):
    assert example.plan("--budget", budget) == example.plan("--budget", "20m")


def test_only_write_and_output_write(example):
    before = example.read(LORA)
    assert "+  parallelism: 4" in example.run("balance", "--budget", "20m", "--diff").stdout
    example.run("balance", "--budget", "20m", "--output", "out.yml")
    example.run("balance", "--budget", "10m", "--write", status=1)
    assert example.read(LORA) == before
    example.run("balance", "--budget", "20m", "--write")
    assert example.read(LORA) == example.read("out.yml") != before
    assert "No file changed" in example.run("balance", "--budget", "20m", "--write").stderr
    example.run("balance", "--budget", "10m", "--shards", 2, "--write", status=1)
    assert example.step(name=LORA)["parallelism"] == 2


def test_no_history_fails_only_a_named_step(project):
    project.pipeline("pytest a", "pytest b")
    assert project.plan("--budget", "20m")["status"] == "no_history"
    project.run("balance", "--budget", "20m", "--step", "tests", status=1)


def test_many_steps_get_a_row_each(project):
    project.write(
        PIPELINE, "steps:\n" + "".join(f"- {{key: s{i}, commands: [pytest a, pytest b]}}\n" for i in range(9))
    )
    lines = project.run("balance", "--shards", 2).stdout.splitlines()
    assert lines[0] == "9 steps: 9 ok"
    assert [line.split()[:2] for line in lines[2:11]] == [[f"s{i}", "2"] for i in range(9)]


def test_a_steps_own_budget_yields_to_the_flag_only_when_named(example):
    example.write(SETTINGS, "steps: {lora-tp-distributed: {budget: 1h30m, gpus: 8}}")
    assert example.plan("--budget", "20m")["peak_gpus"] == 8
    assert example.plan("--budget", "20m", "--step", "lora-tp-distributed")["peak_gpus"] == 32


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("steps:\n- label: [a\n- b: c", "pipeline.yml:3: is not valid YAML"),
        ("steps:\n- {key: a, command: x}\n- {key: a, command: y}", "pipeline.yml:3: duplicate step key 'a'"),
        (BOMB, "aliases expand past"),
        ("steps: &a [*a]", "pipeline.yml:1: the alias *a"),
        ("steps: " + "[" * 100 + "]" * 100, "nests deeper"),
        ("steps: []\n---\nsteps: []", "pipeline.yml:3: a second YAML document"),
        ("steps:\n- command: a\0", "pipeline.yml:2: holds a control character"),
        (b"steps:\n- command: \xff", "pipeline.yml:2: is not UTF-8"),
        ("", "has no list of `steps`"),
    ],
    ids=lambda value: str(value)[:20].replace("\0", ""),
)
def test_a_bad_pipeline_gets_one_message_and_nothing_changes(project, text, said):
    good = project.write("good.yml", "steps: [{commands: [pytest a, pytest b]}]")
    project.write(PIPELINE, text)
    assert said in project.error("balance", good, PIPELINE, "--shards", 2, "--write")
    assert "parallelism" not in good.read_text()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        *(
            (("--budget", bad), f"--budget: '{bad}' is not a positive time")
            for bad in ("20", "-5m", "0m", "5m3h", "nanm")
        ),
        (("--budget", "20m", "--confidence", "90"), "--confidence"),
        (("--budget", "20m", "--step", "lora-tp"), "Did you mean 'lora-tp-distributed'?"),
        (("--budget", "20m", "--timings", "absent.csv"), "absent.csv: cannot be read"),
        ((), "no budget"),
    ],
)
def test_bad_usage(example, arguments, said):
    assert said in example.error("balance", *arguments)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("steps:\n  a:\n    budgit: 5m", "shardplan.yml:3: steps.a: unknown option 'budgit'. Did you mean 'budget'?"),
        ("format: 1\nbudget: 20", "shardplan.yml:2: budget: 20 is not a positive time"),
        ("format: 2\nnew: 1", "from a newer shardplan"),
    ],
)
def test_bad_settings(example, text, said):
    example.write(SETTINGS, text)
    assert said in example.error("balance", "--budget", "20m")


def test_example_overwrites_nothing(example):
    assert example.read(LORA) == (REPOSITORY / LORA).read_text()
    example.write(LORA, "mine")
    assert "already exists" in example.error("example", ".")
    assert example.read(LORA) == "mine"


@pytest.mark.parametrize("no_color", [False, True])
def test_an_80_column_terminal_reads_the_same_without_colour(example, no_color):
    reader, writer = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1" * no_color}
    subprocess.run(
        [sys.executable, "-m", "shardplan", "balance", "--budget", "20m"], stdout=writer, env=env, check=True
    )
    os.write(writer, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(reader, 65536)
    for end in (reader, writer):
        os.close(end)
    assert bool(re.search(rb"\x1b\[[\d;]*3\dm", shown)) != no_color
    assert re.sub(r"\x1b\[[\d;]*m|[\r\0]", "", shown.decode()) == example.run("balance", "--budget", "20m").stdout
