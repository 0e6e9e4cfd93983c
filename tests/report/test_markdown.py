import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shardplan.report import Line, Row, Span, Table, as_markdown, code
from shardplan.text import visible
from tests.harness import PIPELINE, commit_all

HOSTILE = "<script>alert(1)</script> `tick` a|b \\| [red]x[/red] \x1b[31m **b** [l](http://x) :smile:"
ACTUAL = ["--actual", "timing_data/held_out/build-86572.csv"]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.addresses = [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [(tag, value) for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rendered(markdown):
    return Parsed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


def test_the_reference_case_carries_the_figures_of_the_decision(example):
    markdown = example.run("report", "--budget", "20m", "--format", "markdown", *ACTUAL).stdout
    assert re.match(r"### Jobs 1 → 4, wall 4\d.\dm → 1\d.\dm, GPU-minutes 1\d\d → \d{3}\n", markdown)
    assert "#### `lora-tp-distributed`: 4 shards meet 20m" in markdown
    assert markdown.startswith(example.run("balance", "--budget", "20m", "--format", "markdown").stdout.rstrip())
    files = ["2.5m", "7.4m", "6.0m", "4.1m", "12.2m", "4.2m", "7.9m"]
    for figure in [
        *files,
        "45.4m",
        "1.3m",
        "4.9m",
        "19.5m",
        "17.2m",
        "| Peak GPUs | 4 | 16 |",
        "| Timeout | 60m |",
        "at the floor",
        "builds/83936",
    ]:
        assert figure in markdown
    assert re.search(r"\| 3 \|.*fails", markdown) and "slowest shard took 16.5m, within the 20m budget" in markdown


@given(st.text("a1 _*`|\\<>&[]()!#~:@$/\n\x1b", min_size=1, max_size=12))
def test_any_text_stays_text_in_a_table(text):
    page = rendered(as_markdown(Table([Row({"x": code(text), "y": Span(f"({text})")})])))
    assert set(page.tags) <= {"table", "thead", "tbody", "tr", "th", "td", "code"} and page.tags.count("td") == 2
    assert f"({visible(text)})" in page.text and page.text.count(visible(text).strip()) >= 2


def test_hostile_names_stay_text_everywhere(project):
    command = f"pytest 'a.py::t[{HOSTILE}]'"
    project.pipeline(command, "pytest b.py", label=HOSTILE, key=HOSTILE)
    options = ["--budget", "5m", "--timings", project.timings({command: 9, "pytest b.py": 9}, step="")]
    project.run("report", *options, status=1)
    markdown = project.run("balance", *options, "--format", "markdown", status=1).stdout
    for page in (rendered(markdown), Parsed(project.read("shardplan-report.html"))):
        assert page.text.count(visible(HOSTILE)) >= 3 and "script" not in page.tags and "\x1b" not in page.text
        assert all(address.startswith("#") for _, address in page.addresses)
    terminal = project.run("balance", *options, status=1).stdout
    assert visible(HOSTILE) in terminal and "\x1b" not in terminal


def test_300_steps_stay_under_the_size_limit(project):
    keys = [f"a-step-with-quite-a-long-key-{number}" for number in range(300)]
    project.write(
        PIPELINE, "steps:\n" + "".join(f"- {{key: {key}, commands: [pytest a.py, pytest b.py]}}\n" for key in keys)
    )
    timings = project.timings({"pytest a.py": 9, "pytest b.py": 9}, step="", builds=2)
    markdown = project.run("balance", "--budget", "15m", "--timings", timings, "--format", "markdown").stdout
    assert len(markdown.encode()) <= 65_536 and all(f"`{key}`" in markdown for key in keys)
    assert markdown.count("<details>") == markdown.count("</details>") and "left out for size" in markdown


def test_an_audit_as_markdown(suite):
    suite.even()
    suite.shard(0)
    markdown = suite.project.run("audit", "--format", "markdown", status=1).stdout
    assert markdown.startswith("### Audit: FAILED") and "| 1 | n/a | n/a | n/a | n/a | n/a | missing |" in markdown


@pytest.mark.parametrize(
    ("edit", "said", "status"),
    [
        (lambda text: text, "no step's tests or shards changed", 0),
        (
            lambda text: re.sub(r'"\d"( \]; then pytest -v -s -x lora/test_gemma4)', r'"3"\1', text),
            "NOW OVER BUDGET; moved",
            1,
        ),
        (
            lambda text: text + '  - if [ "$$BUILDKITE_PARALLEL_JOB" = "2" ]; then pytest lora/test_new.py; fi\n',
            "added `pytest lora/test_new.py`",
            None,
        ),
    ],
)
def test_base_shows_what_a_change_does(example, edit, said, status):
    example.run("balance", "--budget", "20m", "--write")
    commit_all(example.root)
    example.write("pipelines/lora.yaml", edit(example.read("pipelines/lora.yaml")))
    before = {
        path: path.read_bytes()
        for folder in ("pipelines", "timing_data")
        for path in (example.root / folder).glob("*.*")
    }
    assert said in example.run("report", "--budget", "20m", "--base", "HEAD", status=status).stdout
    assert {path: path.read_bytes() for path in before} == before
    assert "git cannot read" in example.error("report", "--budget", "20m", "--base", "nowhere")


def test_base_sees_a_changed_count_and_new_files(suite):
    suite.even()
    commit_all(suite.project.root)
    suite.even(files=5, shards=3)
    edits = suite.project.json("report", "--timings", "durations.json", "--base", "HEAD")["changes"][0]["edits"]
    assert edits[:2] == ["count 2 to 3", "added `t/test_e.py`"]


def test_one_long_table_is_cut_and_leaves_room_for_what_follows():
    rows = [Row({"name": code(f"{number}" + "x" * 1000)}) for number in range(1000)]
    markdown = as_markdown(Table(rows), Line("The end."))
    left_out = int(re.search(r"And (\d+) more", markdown)[1])
    assert len(markdown.encode()) < 60_000 and markdown.endswith("The end.")
    assert rendered(markdown).tags.count("td") + left_out == 1000
