import json
import os
import re
import shutil
import subprocess

import pytest

from tests.report.test_markdown import ACTUAL, Parsed

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
# The page allows no script, so a frame of the wanted width holds it, and the script outside measures it.
FRAME = """<iframe src="shardplan-report.html" style="width: %dpx; border: 0"></iframe><script>onload = () => {
const page = frames[0].document, bars = [...page.querySelectorAll(".timeline rect.unit")];
document.body.textContent = JSON.stringify({overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
bars: bars.filter(bar => bar.getBoundingClientRect().width > 3).length})}</script>"""


def test_the_page_is_one_file_with_every_part(example):
    example.write("fleet.yml", "queues: [{name: gpu, agents: 4, gpus_per_agent: 4}]")
    example.run("report", "--budget", "20m", *ACTUAL, "--fleet", "fleet.yml", "--output", "page.html")
    html = example.read("page.html")
    page = Parsed(html)
    assert {tag for tag, _ in page.addresses} == {"a"} and "url(" not in html and "@import" not in html
    for part in [
        "20m budget",
        "Why 4 shards",
        "Set-up times",
        "Forecast against build 86572",
        "Measured walls",
        "Set-up takes",
        "gpu/3",
    ]:
        assert part in page.text


def test_a_crashed_or_missing_shard_is_not_drawn_as_zero_and_one_sample_draws(project):
    project.pipeline("pytest a.py")
    rows = "1,0,test,pytest a.py,60,\n1,0,setup,,5,\n2,0,wall,,70,\n2,2,wall,,3,failed\n"
    project.run(
        "report", "--budget", "5m", "--timings", project.write("t.csv", "build,shard,kind,unit,seconds,state\n" + rows)
    )
    html = project.read("shardplan-report.html")
    assert re.search(r"2\s+n/a\s+1.2m\s+n/a\s+n/a \(failed\)", Parsed(html).text) and html.count("<circle") == 1


@pytest.mark.skipif(not BROWSER, reason="no Chromium on PATH; .ci/run installs it")
@pytest.mark.parametrize("width", [1280, 375])
def test_a_browser_draws_it_with_no_sideways_scrolling(example, tmp_path, width):
    example.run("report", "--budget", "20m", *ACTUAL)
    quiet = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    options = [*quiet.split(), "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    options += ["--allow-file-access-from-files", "--dump-dom"]
    if os.getuid() == 0:
        options.append("--no-sandbox")
    done = subprocess.run(
        [BROWSER, *options, example.write("frame.html", FRAME % width).as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert json.loads(Parsed(done.stdout).text) == {"overflow": 0, "bars": 7 + 4 + 1}  # The last is the long pole.
