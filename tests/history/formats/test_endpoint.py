"""`fetch --endpoint`, and times that stay right once a step is sharded. All times here are made up."""

import hashlib
import threading

import pytest
import yaml

from tests.harness import SETTINGS, SHELLS, ran
from tests.rest_api import TOKEN
from tests.timing_endpoint import TimingEndpoint, preview

AREA = ".buildkite/test_areas/area.yaml"
LONG = "pytest -v -s --durations=10 --timeout=3000"
SHORT_PAIR = ["TP=1 pytest a.py", "TP=2 pytest a.py"]
LONG_PAIR = [f"{LONG} a.py --tp=1", f"{LONG} a.py --tp=2"]
GUARD = 'if [ "$$BUILDKITE_PARALLEL_JOB" = "{}" ]; then {}; fi'


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setattr("shardplan.history.api.endpoint.BACK_OFF_S", (0.01, 0.01))
    with TimingEndpoint() as server:
        yield server


def write_steps(project, commands_by_key, **fields):
    steps = [{"label": key, "key": key, "commands": list(each), **fields} for key, each in commands_by_key.items()]
    project.write(AREA, yaml.safe_dump({"group": "Area", "steps": steps}))


def record(endpoint, key, lines, minutes):
    spans = [(preview(line), "tests/a.py::test_it", each * 60) for line, each in zip(lines, minutes, strict=True)]
    endpoint.add_build(key, spans)


def minutes_by_shard(project, endpoint):
    assert "start alike" not in project.run("fetch", "--endpoint", endpoint.url).stderr
    return sorted(round(shard["test_s"] / 60) for shard in project.plan("--budget", "20m", "--fresh")["shards"])


def test_each_step_and_mirror_is_asked_for_with_no_token(project, endpoint, monkeypatch):
    monkeypatch.setenv("BUILDKITE_API_TOKEN", TOKEN)
    write_steps(project, {"one": ["pytest a.py"], "other": ["pytest a.py"]}, mirror={"amd": {"device": "mi300_1"}})
    record(endpoint, "one", ["pytest a.py"], [5])
    fetched = project.json("fetch", "--endpoint", endpoint.url + "?days=7", "--step", "one")
    assert (fetched["steps"], fetched["missed"]) == (["one"], {"amd-one": "had no times"})
    asked = [f"/api/timings/latest?days=7&stepKey={key}&testsOverMs=600000" for key in ("amd-one", "one")]
    assert sorted(endpoint.asked("")) == asked and TOKEN not in str(endpoint.requests)


def test_a_bad_reply_costs_only_its_own_step(project, endpoint):
    released = threading.Event()
    failures = [(503, {}, {}), (200, b"{", {"Content-Length": 99})]

    def trickle(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
        while not released.wait(0.1):
            request.wfile.write(b" ")

    endpoint.faults = {f"slow-{number}": trickle for number in range(20)} | {
        "html": lambda _: (200, b"<html>", {}),
        "bytes": lambda _: (200, b'{"\xff', {}),
        "empty": lambda _: (200, b"", {}),
        "wrong": lambda _: (200, {"stepKey": "good", "files": [{"file": "a.py", "observedMs": 1}]}, {}),
        "huge": lambda _: (200, b" " * (17 << 20), {}),
        "down": lambda _: (500, {}, {}),
        "flaky": lambda _: failures and failures.pop(),
        "moved": lambda request: "new" not in request.path and (308, b"", {"Location": f"{request.path}&new=1"}),
    }
    write_steps(project, {key: ["pytest a.py"] for key in [*endpoint.faults, "good"]})
    for key in ("good", "flaky", "moved"):
        record(endpoint, key, ["pytest a.py"], [5])
    try:
        (line,) = project.run("fetch", "--endpoint", endpoint.url, "--deadline", "3s").stdout.splitlines()
    finally:
        released.set()
    for said in ("3 of 29 steps", "20 missed the deadline", "4 gave a reply that is malformed", "16 MiB", "500 (down)"):
        assert said in line
    assert {step["key"] for step in project.json("history")["steps"]} == {"good", "flaky", "moved"}


def test_no_times_at_all_and_wrong_flags(project, endpoint):
    write_steps(project, {"one": ["pytest a.py"]})
    assert "1 had no times" in project.run("fetch", "--endpoint", endpoint.url, status=1).stdout
    endpoint.faults["one"] = lambda _: (403, {}, {})
    assert "answered 403" in project.error("fetch", "--endpoint", endpoint.url, status=3)
    assert "http or https" in project.run("fetch", "--endpoint", "timings.json", status=2).stderr
    assert "is for --endpoint" in project.error("fetch", "--deadline", "5s")
    assert not (project.root / "timing_data").exists()


def test_a_newer_reply_replaces_all_of_the_older(project, endpoint):
    write_steps(project, {"one": ["pytest a.py"]})
    endpoint.add_build("one", [("pytest a.py", "tests/a.py::test_it", 9), ("pytest b.py", "tests/b.py::test_it", 9)])
    project.run("fetch", "--endpoint", endpoint.url)
    endpoint.builds.clear()
    record(endpoint, "one", ["pytest a.py"], [5])
    project.run("fetch", "--endpoint", endpoint.url)
    assert project.samples() == {"tests/a.py": [300]}


def test_named_jobs_keep_their_step_timed(project, endpoint):
    write_steps(project, {"one": ["pytest a.py", "pytest b.py"]}, num_devices=4)
    project.write(SETTINGS, "steps: {one: {needs_gpus: {a.py: 2}, sizes: {2: {num_devices: 2}}}}")
    for number, (file, minutes) in enumerate({"b.py": 11, "a.py": 13}.items(), 1):
        endpoint.add_build(f"one--shard-{number}-of-2", [(f"pytest {file}", f"tests/{file}::test_it", minutes * 60)])
    assert minutes_by_shard(project, endpoint) == [11, 13]
    assert len(endpoint.requests) == 1 + 16 + 1  # The step, each count's first job, and the second of the two.

    endpoint.faults["one--shard-2-of-2"] = lambda _: (403, {}, {})
    assert "answered 403 (one)" in project.error("fetch", "--endpoint", endpoint.url, status=3)


@pytest.mark.parametrize("pair", [SHORT_PAIR, LONG_PAIR, [LONG_PAIR[0]] * 2])
@pytest.mark.parametrize("flags", [[], ["--share"]])
def test_the_lines_that_we_write_tell_their_commands_apart(project, endpoint, pair, flags):
    write_steps(project, {"one": pair})
    original = project.read(AREA)
    project.run("balance", "--shards", 2, "--write", *flags)
    project.run("check")
    record(endpoint, "one", project.step(name=AREA)["commands"][-2:], [11, 7])
    project.run("balance", "--shards", 1, "--write")
    assert project.read(AREA) == original
    project.run("fetch", "--endpoint", endpoint.url)
    plan = project.plan("--shards", 2)
    assert sorted(round(shard["test_s"] / 60) for shard in plan["shards"]) == [7, 11]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("join", ["\n", " && "])
def test_a_line_with_its_id_runs_once_and_keeps_its_status(project, shell, join):
    write_steps(project, {"one": LONG_PAIR})
    project.run("balance", "--shards", 2, "--write")
    project.run("check")
    step = project.step(name=AREA)
    assert all(line.startswith("true shardplan id ") for line in step["commands"][1:])
    assert ran(project.build(step, shell=shell, join=join)) == ["-v", "-v"]
    assert [job.status for job in project.build(step, shell=shell, join=join, fail="-v")] == [6, 6]


def test_builds_of_an_earlier_release_and_unsharded_ones_do_not_add_up(project, endpoint):
    write_steps(project, {"one": SHORT_PAIR})
    record(endpoint, "one", SHORT_PAIR, [13, 9])
    for shards in [(0, 1), (1, 0)]:
        record(endpoint, "one", map(GUARD.format, shards, SHORT_PAIR), [13, 9])
    assert minutes_by_shard(project, endpoint) == [9, 13]


def test_a_preview_that_fits_two_commands_gives_way_to_one_that_fits_one(project, endpoint):
    write_steps(project, {"one": LONG_PAIR})
    record(endpoint, "one", LONG_PAIR, [13, 9])
    record(endpoint, "one", map(GUARD.format, (0, 1), LONG_PAIR), [13, 9])
    assert minutes_by_shard(project, endpoint) == [9, 13]


def test_one_slow_build_under_its_own_preview_does_not_set_the_time(project, endpoint):
    write_steps(project, {"one": SHORT_PAIR})
    for _ in range(9):
        record(endpoint, "one", SHORT_PAIR, [13, 9])
    record(endpoint, "one", map(GUARD.format, (0, 1), SHORT_PAIR), [40, 9])
    assert minutes_by_shard(project, endpoint) == [9, 13]


def test_many_doubts_are_one_warning(project, endpoint):
    commands = [f"{LONG} {LONG[7:]} a.py -k {name}" for name in "xy"]
    write_steps(project, dict.fromkeys("abcde", commands))
    for key in "abcde":
        record(endpoint, key, commands[:1], [5])
    (warning,) = project.run("fetch", "--endpoint", endpoint.url).stderr.splitlines()
    assert "in a, b, c and 2 more, commands that start alike" in warning


def with_a_digest(line):
    return f"{preview(line)} [{hashlib.sha256(line.encode()).hexdigest()[:12]}]"


ALIKE_TO_THE_END = [f"{LONG} {LONG[7:]} a.py --tp={size}" for size in (1, 2)]


@pytest.mark.parametrize(
    ("commands", "labels"),
    [
        (ALIKE_TO_THE_END, ALIKE_TO_THE_END),
        (ALIKE_TO_THE_END, list(map(with_a_digest, ALIKE_TO_THE_END))),
        (["pytest a.py"] * 2, ["pytest a.py", "pytest a.py #2"]),
    ],
    ids=["whole", "digest", "repeat"],
)
def test_the_labels_of_newer_generators(project, endpoint, commands, labels):
    write_steps(project, {"one": commands})
    endpoint.add_build("one", [(labels[0], "tests/a.py::test_it", 780), (labels[1], "tests/a.py::test_it", 540)])
    project.run("fetch", "--endpoint", endpoint.url)
    assert [shard["test_s"] for shard in project.plan("--shards", 2)["shards"]] == [780, 540]
