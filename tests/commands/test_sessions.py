"""What needs a whole pytest session keeps its command whole, and nothing else does."""

import pytest

from tests.harness import SETTINGS

FINISH = "def pytest_sessionfinish(session, exitstatus):\n    "
JUDGE = f"seen = []\n{FINISH}if len(seen) > 3: session.exitstatus = 1\n"
FIXTURE = "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef shared(request):\n    "
HELPERS = """
def cleanup(): ship()
class Budget:
    def __exit__(self, *error): assert len(self.calls) < 3
    def close(self): ship()
"""


@pytest.fixture
def why_whole(project):
    def plan(files, command="pytest tests", **fields):
        for name, text in {"tests/test_a.py": "def test_a(): pass", "tests/test_b.py": "def test_b(): pass"}.items():
            project.write(name, text)
        for name, text in files.items():
            project.write(name, text.encode())
        project.pipeline(command, **fields)
        plan = project.plan("--shards", 2, status=None)
        assert bool(plan["reason"]) == (len(plan["shards"]) < 2)
        return plan["reason"] or ""

    return plan


@pytest.mark.parametrize(
    "conftest",
    [
        f"import shutil\n{FINISH}shutil.rmtree('scratch', ignore_errors=True)",
        f"{FINISH}if exitstatus == 5: session.exitstatus = 0",
        f"import os, sys\n{FINISH}sys.stdout.flush(); os._exit(int(exitstatus))",
        f"from pathlib import Path\n{FINISH}for path in Path('.').glob('*.tmp'): path.unlink()",
        f"import subprocess\n{FINISH}subprocess.run(['docker', 'rm', '-f', session.name])",
        f"import torch.distributed as dist\n{FINISH}if dist.is_initialized(): dist.destroy_process_group()",
        f"from helpers import sweep\n{FINISH}sweep()",
        "def pytest_terminal_summary(terminalreporter):\n    terminalreporter.write(f\"{len(terminalreporter.stats.get('passed', []))}\")",
        "def pytest_unconfigure(config): config.server.stop()",
        "@pytest.mark.parametrize('hook', ['pytest_unconfigure', 'atexit.register'])\ndef test_it(hook): assert hook",
        "import atexit, shutil\natexit.register(shutil.rmtree, 'scratch')",
        "def pytest_collection_finish(session): session.items[:] = session.items[:2]",
        f"{FIXTURE}server = start(); yield server; assert server.save_and_exit() == 0",
        f"{FIXTURE}started = []; yield started\n    for process in started: process.terminate()",
        f"{FIXTURE}made = []; yield made\n    for row in made: db.delete(row)\n    db.commit()",
        f"import subprocess\n{FIXTURE}yield\n    if request.session.testsfailed: subprocess.run(['docker', 'compose', 'logs'])",
        f"import logging\n{FINISH}for handler in logging.root.handlers: logger.removeHandler(handler)",
        f"import os\n{FINISH}session.config.kept = int(exitstatus)\ndef pytest_unconfigure(config): os._exit(config.kept)",
        f"import sqlite3\n{FINISH}sqlite3.connect('t.db').execute('DROP TABLE users')",
    ],
)
def test_code_that_only_prints_or_cleans_up_does_not_stop_a_cut(why_whole, conftest):
    assert not why_whole({"conftest.py": conftest, "helpers.py": "import os\ndef sweep(): os.remove('x')"})


@pytest.mark.parametrize(
    ("conftest", "name"),
    [
        (JUDGE, "pytest_sessionfinish"),
        (f"from helpers import cleanup\n{FINISH}cleanup()", "pytest_sessionfinish"),
        (f"import shutil\n{FINISH}shutil.copy('wheel', '/mnt/releases')", "pytest_sessionfinish"),
        (f"import os\n{FINISH}os.system('rm x; twine upload')", "pytest_sessionfinish"),
        (f"{FINISH}type X = = int", "pytest_sessionfinish"),
        ("def pytest_terminal_summary(terminalreporter): open('totals', 'w').write('1')", "pytest_terminal_summary"),
        ("def pytest_unconfigure(config): assert config.used == config.known", "pytest_unconfigure"),
        ("import pytest\n@pytest.hookimpl(specname='pytest_sessionfinish')\ndef pytest_end(): ship()", "pytest_end"),
        ("import atexit\ndef end(): ship()\natexit.register(end)", "end"),
        ("def pytest_configure(config): config.add_cleanup(lambda: ship())", "lambda"),
        (f"{FIXTURE}yield\n    if not request.session.testsfailed: ship()", "shared"),
        (f"{FIXTURE}routes = set(); yield routes; assert len(routes) == 9", "shared"),
        (f"{FIXTURE}api = Mock(); yield api; assert api.call_count <= 3", "shared"),
        (f"{FIXTURE}api = Mock(); yield api; api.assert_called_once()", "shared"),
        (f"from helpers import Budget\n{FIXTURE}with Budget() as budget: yield budget", "shared"),
        (f"import helpers\nbudget = helpers.Budget()\n{FINISH}budget.close()", "pytest_sessionfinish"),
        (f"{FINISH}session.config.client.stop(exitstatus)", "pytest_sessionfinish"),
        (f"import os\n{FINISH}session.kept = exitstatus\n    session.kept += len(seen)\n    os._exit(session.kept)", "pytest_sessionfinish"),
        (f"{FIXTURE}del request.session.items[2:]", "shared"),
        ("import pytest\nskips = 0\ndef pytest_runtest_logreport(report):\n    global skips; skips += report.skipped\n    if skips > 2: pytest.exit('')", "pytest_runtest_logreport"),
        ("def pytest_collection(session):\n    yield\n    session.items.pop()", "pytest_collection"),
        ("def pytest_deselected(items): raise ValueError(items)", "pytest_deselected"),
        ("import syrupy\nclass Flat(syrupy.Amber):\n    def get_location(cls): return 'all.ambr'", "get_location"),
    ],
)  # fmt: skip
def test_any_other_keeps_the_command_whole_until_the_user_vouches_for_it(why_whole, conftest, name):
    files = {"conftest.py": conftest, "helpers.py": HELPERS}
    assert f'add "conftest.py::{name}" to steps.tests.harmless_hooks' in why_whole(files)
    assert not why_whole({SETTINGS: f"harmless_hooks: [conftest.py::{name}]"} | files)


@pytest.mark.parametrize(
    ("files", "command", "env"),
    [
        ({}, "pytest -p ci.budget tests", {}),
        ({}, "pytest -pbudget tests", {"PYTHONPATH": "ci"}),
        ({}, "pytest tests", {"PYTEST_PLUGINS": "other,ci.budget"}),
        ({}, "pytest tests", {"PYTEST_ADDOPTS": "-p ci.budget"}),
        ({"pyproject.toml": '[tool.pytest.ini_options]\naddopts = [\n  "-p",\n  "budget",\n]\npythonpath = ["ci"]'}, "pytest tests", {}),
        ({"pyproject.toml": '[project.entry-points.pytest11]\nmine = "ci.budget"'}, "pytest tests", {}),
        ({"setup.py": 'setup(entry_points={"pytest11": ["mine = ci.budget"]})'}, "pytest tests", {}),
        ({"conftest.py": "pytest_plugins = [\n  'ci.budget',\n]"}, "pytest tests", {}),
        ({"tests/deep/conftest.py": "from ci.budget import *"}, "pytest tests", {}),
        ({"conftest.py": "def pytest_configure(config):\n    from ci import budget\n    config.pluginmanager.register(budget)"}, "pytest", {}),
    ],
)  # fmt: skip
def test_plugins_are_found_however_they_are_named(why_whole, files, command, env):
    assert "ci/budget.py::pytest_sessionfinish" in why_whole({"ci/budget.py": JUDGE} | files, command, env=env)


@pytest.mark.parametrize("failures", ["request.session.testsfailed", "plugin('terminalreporter').stats.get('failed')"])
def test_a_test_that_asks_whether_others_have_failed(why_whole, failures):
    last = f"def test_ship(request):\n    if not {failures}: ship()"
    assert "tests/test_z.py::test_ship" in why_whole({"tests/test_z.py": last})


def test_a_conftest_that_pytest_would_not_load_does_not_count(why_whole):
    files = dict.fromkeys(["docs/conftest.py", "tests/slow/conftest.py"], JUDGE)
    assert not why_whole(files, "pytest tests --ignore tests/slow")


@pytest.mark.parametrize(
    ("files", "command", "is_whole"),
    [
        ({}, "pytest --max-warnings 5 tests", True),
        ({"tests/pytest.ini": "[pytest]\nmax_warnings = 5"}, "pytest tests", True),
        ({"setup.cfg": "[tool:pytest]\naddopts =\n  --max-warnings=5"}, "pytest tests", True),
        ({}, "pytest --max-warnings=0 tests", False),
        ({"tox.ini": "[testenv]\ncommands = eslint --max-warnings 5"}, "pytest tests", False),
    ],
)
def test_a_limit_on_the_sessions_warnings(why_whole, files, command, is_whole):
    assert ("held against all its tests" in why_whole(files, command)) is is_whole


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("! pytest tests", "passes only if its pytest fails"),
        ("! pytest tests >log 2>&1", "passes only if its pytest fails"),
        ("pytest tests\ntest $? -eq 1", "passes only if its pytest fails"),
        ("pytest tests && exit 1\nexit 0", "passes only if its pytest fails"),
        ("if pytest tests; then\n  echo fixed\n  exit 1\nfi", "passes only if its pytest fails"),
        ("pytest tests || true\npytest --lf tests", "--last-failed-no-failures none"),
        ("! pytest tests 2>&1 && exit 1\nexec python -m pytest tests", ""),
        ("if ! pytest tests; then exit 1; fi", ""),
        ("pytest tests || pytest --lf tests", ""),
        ("pytest tests || true\npytest --lf --lfnf none tests", ""),
    ],
)
def test_a_status_that_one_shard_cannot_stand_in_for(why_whole, script, why):
    found = why_whole({"run.sh": script, SETTINGS: "inside: [sh run.sh]"}, "sh run.sh")
    assert why in found and bool(why) == bool(found)


def test_a_command_that_stays_whole_leaves_the_rest_of_the_step_to_be_sharded(project):
    project.write("b/conftest.py", JUDGE)
    for name in ("a/test_1.py", "a/test_2.py", "b/test_1.py", "b/test_2.py"):
        project.write(name, "def test_x(): pass")
    project.pipeline("pytest a", "pytest b", "! pytest a -k x")
    units = [unit for shard in project.plan("--shards", 4)["shards"] for unit in shard["units"]]
    assert len(units) == 4 and {"pytest b", "! pytest a -k x"} < set(units)
