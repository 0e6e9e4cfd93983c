import pytest


def test_each_build_is_planned_from_those_before_it(project):
    project.pipeline("pytest a.py", "pytest b.py")
    minutes = {build: 30 if build == 10 else 9.5 for build in range(1, 11)}
    rows = "".join(f"{build},test,pytest {name}.py,{m}\n" for build, m in minutes.items() for name in "ab")
    rows += "".join(f"{build},setup,,{1.5 if build % 3 == 0 else 0.5}\n" for build in minutes)
    options = ["--budget", "20m", "--timings", project.write("t.csv", "build,kind,unit,minutes\n" + rows)]
    result = project.json("backtest", *options)
    replays = result["steps"][0]["replays"]
    assert [replay["build"] for replay in replays] == [str(build) for build in range(2, 11)]
    assert [replay["ours"]["overrun"] for replay in replays] == [0] * 8 + [1] and replays[-1]["stated_overrun"] < 0.05
    assert (result["shards"], result["longest_first"]["shards"]) == (2, 1)
    assert result["longest_first"]["actual_overrun"] == pytest.approx(4 / 9)
    assert "11.1% (44.4%)" in project.run("backtest", *options).stdout


def test_a_thin_history_says_so(example):
    assert "Nothing to replay" in example.run("backtest", "--budget", "20m").stdout
    assert "no budget" in example.error("backtest")
