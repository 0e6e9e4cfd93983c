"""Names that a report starts at its runner's own root, and nested classes."""

import json

import pytest


def split(project, reports, names):
    """Each name's time, and the warnings."""
    options = []
    for number, times in enumerate(reports):
        report = {f"{file}::x": seconds for file, seconds in times.items()}
        options += ["--timings", project.write(f"r{number}", json.dumps(report))]
    done = project.run("split", *options, "--shards", len(names), "--json", stdin="\n".join(names))
    return {shard["units"][0]: shard["test_s"] for shard in json.loads(done.stdout)["shards"]}, done.stderr


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ({"a.spec.ts": 1, "sub/a.spec.ts": 2}, {"web/e2e/a.spec.ts": 1, "web/e2e/sub/a.spec.ts": 2}),
        ({"web/a.test.js": 1, "web/sub/a.test.js": 2}, {"./a.test.js": 1, "sub/a.test.js": 2}),
        ({"/ci/shop/a.test.js": 1, "/ci/shop/x/a.test.js": 2}, {"a.test.js": 1, "x/a.test.js": 2}),
        ({"C:\\ci\\t\\a.test.js": 1, "C:\\ci\\t\\b.test.js": 2}, {"t/a.test.js": 1, "t/b.test.js": 2}),
        ({"x.io/m": 1, "x.io/m/a": 2, "x.io/m/b/a": 3}, {".": 1, "./a": 2, "./b/a/": 3}),
        ({"x.io/m/v2": 1, "x.io/m/v2/a": 2, "x.io/m/v2/b/a": 3}, {"go/api": 1, "go/api/a": 2, "go/api/b/a": 3}),
        ({"nn/test_a": 1, "test_a": 2}, {"test/nn/test_a.py": 1, "test/test_a.py": 2}),
        ({"a.Cart": 1, "a.Cart$Full": 2, "a.Cart$Full$1": 4, "a.CartTest": 8}, {"a.Cart": 7, "a.CartTest": 8}),
        ({"a.Cart": 1, "a.Cart$Full": 2, "a.Cart$Empty": 4}, {"a.Cart": 5, "a.Cart$Full": 2}),
        ({"Shop.Cart+Full": 1, "Shop.Cart.Empty": 2, "Shop.Till": 4}, {"Shop.Cart": 3, "Shop.Till": 4}),
        ({"a.Cart$Full": 1, "b.Cart": 2}, {"src/test/java/a/Cart.java": 1, "src/test/kotlin/b/Cart.kt": 2}),
        ({"t/test_a.py::TestA::TestB": 1, "t/test_a.py::TestC": 2}, {"test_a.py::TestA": 1}),
        ({"r/$id.test.ts": 1, "r/+page.test.ts": 2}, {"app/r/$id.test.ts": 1, "app/r/+page.test.ts": 2}),
    ],
)
def test_each_name_gets_its_own_time(project, recorded, expected):
    assert split(project, [recorded], expected) == (expected, "")


def test_agents_with_other_checkouts_time_the_same_files(project):
    reports = [{f"/{agent}/a.js": 10 + agent, f"/{agent}/b.js": 50} for agent in range(3)]
    times, warnings = split(project, reports, ["a.js", "b.js"])
    assert times == pytest.approx({"a.js": 11, "b.js": 50}, rel=0.1) and not warnings


@pytest.mark.parametrize(
    ("recorded", "names", "said"),
    [
        ({"x/a.js": 1, "y/a.js": 2}, ["a.js"], "a.js could be x/a.js or y/a.js"),
        ({"a.js": 1}, ["x/a.js", "y/a.js"], "a.js could be x/a.js or another name"),
        ({"unit/a.js": 1}, ["e2e/a.js"], "1 name of 1 had no time"),
    ],
)
def test_a_name_in_doubt_gets_no_time_and_a_warning(project, recorded, names, said):
    times, warnings = split(project, [recorded], names)
    assert times == dict.fromkeys(names) and said in warnings


def test_a_command_finds_files_that_are_named_from_its_folder(project):
    project.pipeline("npx playwright test web/e2e", "npx playwright test web/smoke")
    for file in ("web/e2e/a.spec.ts", "web/e2e/sub/b.spec.ts", "web/smoke/a.spec.ts"):
        project.write(file, "")
    project.write("r", json.dumps({"a.spec.ts::x": 100, "sub/b.spec.ts::x": 200}))
    assert "2 matched" in project.run("import", "r").stdout


def test_a_commands_folder_in_doubt_gets_a_warning(project):
    project.pipeline("pytest unit")
    done = project.run("import", project.write("r", json.dumps({"x/unit/test_a.py": 1, "y/unit/test_a.py": 2})))
    assert "could be x/unit or y/unit" in done.stderr and "0 matched" in done.stdout
