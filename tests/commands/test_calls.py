import pytest

from shardplan.commands import calls_in, checkout, selections
from shardplan.model import Folder


@pytest.mark.parametrize(
    ("command", "is_pytest", "targets"),
    [
        ("uv run pytest -vk slow ./t//test_a.py::Test::case", True, ("t/test_a.py::Test::case",)),
        ("pytest --model org/name --fast t/test_a.py", True, ("t/test_a.py",)),
        ("python -m pytest --pyargs pkg.tests", True, ("pkg/tests",)),
        ("jest --seed 1.5 web/b.test.js './web/a.test.js'", False, ("web/a.test.js", "web/b.test.js")),
    ],
)
def test_what_a_command_selects(command, is_pytest, targets):
    assert [(call.is_pytest, call.targets) for call in selections(command)] == [(is_pytest, targets)]


def test_the_paths_on_a_line_are_no_recognised_call():
    assert calls_in("jest web/a.test.js") == ()
    assert selections("make test") == ()


@pytest.mark.parametrize(
    ("command", "is_visible", "files"),
    [
        ("pytest t --ignore t/slow", True, ["t/b_test.py", "t/test_a.py"]),
        ("pytest t -m gpu", True, []),
        ("pytest gone", False, []),
        ("run t/helper.py t/slow", True, ["t/helper.py"]),
        ("run t/gone.py", False, []),
    ],
)
def test_each_runner_lists_its_own_files(project, command, is_visible, files):
    for name in ("t/test_a.py", "t/b_test.py", "t/helper.py", "t/slow/test_c.py", "t/venv/test_d.py"):
        project.write(name, "")
    (call,) = selections(command)
    assert checkout.is_visible(Folder(), call) == is_visible
    assert checkout.selected_files(Folder(), call) == files
