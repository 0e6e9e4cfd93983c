import pytest
from rich.cells import cell_len

from tests.build.builds import two_stages
from tests.report.test_markdown import Parsed

HOSTILE = "<script>x</script>|`[a](b)`[bold]\x1b[31m"


def test_the_json_has_the_promised_fields(build):
    build.ran("d", {"pytest d.py": 4}, builds=range(1, 9))
    build.ran("d", {"pytest d.py": 8}, builds=range(9, 13))
    project = build.write({"key": "d", "command": "pytest d.py"})
    result = project.json("insights")
    assert (result["format"], result["critical_path"]) == (1, ["d"])
    (slower,) = result["slower"]
    assert (slower["step"], slower["unit"], slower["build"]) == ("d", "pytest d.py", "9")
    assert (slower["before_s"], slower["after_s"]) == pytest.approx((240, 480))
    assert {"step", "unit", "seconds", "gpu_minutes"} <= result["savings"][0].keys()
    assert {"finish_s", "jobs", "gpu_minutes"} <= result["curve"][0].keys()
    assert "since build 9" in project.run("insights").stdout


def test_many_steps_with_long_names_fit_on_one_screen(build):
    steps = []
    for number in range(30):
        key = f"a-step-with-a-key-that-goes-on-and-on-and-on-and-then-goes-on-some-more-{number}"
        steps += [build.tests(key, [3 + number, 4, 5]), *["wait"][: number % 3]]
    project = build.write(*steps, {"key": "new", "command": "pytest"})
    lines = project.run("insights").stdout.splitlines()
    assert len(lines) <= 42 and max(map(len, lines)) <= 80
    assert any("Not shown: 16 shorter steps" in line for line in lines)


def test_users_text_stays_text(build):
    build.ran(HOSTILE, {f"pytest '{HOSTILE}'": 9, "pytest b.py": 8})
    project = build.write({"key": HOSTILE, "commands": [f"pytest '{HOSTILE}'", "pytest b.py"]})
    terminal = project.run("insights", "--target", "12m").stdout
    assert "\x1b" not in terminal and "[bold]\\x1b[31m" in terminal

    markdown = project.run("insights", "--markdown", "--target", "1m", status=1).stdout
    assert "<script>" not in markdown and "[a](b)" not in markdown and len(markdown.encode()) < 60_000
    project.run("report")
    html = project.read("shardplan-report.html")
    assert "<script>" not in html and "<script>x</script>|" in Parsed(html).text.partition("The long pole")[2]


def test_every_form_says_the_same(build):
    project = two_stages(build)
    project.run("report")
    html = project.read("shardplan-report.html")
    forms = [project.run("insights").stdout, project.run("insights", "--markdown").stdout, Parsed(html).text]
    for part in (
        "The build takes 54.0m as checked in",
        "The long pole",
        "What got slower",
        "halving it saves",
        "24.0m",
    ):
        assert all(part in form for form in forms), part
    assert html.count('<circle class="curve"') == 2 * 6
    assert html.rindex('<details class="part"') < html.index("The long pole")


def test_wide_characters_stay_within_the_screen(build):
    command = f"pytest {'試' * 60}.py"
    build.ran("験" * 40, {command: 9})
    lines = build.write({"key": "験" * 40, "command": command}).run("insights").stdout.splitlines()
    assert max(map(cell_len, lines)) == 80
