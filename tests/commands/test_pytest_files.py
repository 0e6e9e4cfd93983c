import pytest

from shardplan.commands import calls_in, checkout
from shardplan.model import Folder

SOURCE = """
    import pytest, unittest
    SIZES = [1, 2, 3]
    raise SystemExit("imported")
    def helper(): pass
    async def test_plain(): pass
    @pytest.mark.parametrize("a", SIZES)
    @pytest.mark.parametrize("b", range(4))
    def test_product(a, b): pass
    @pytest.mark.parametrize("a", computed())
    def test_computed(a): pass
    class Mixin:
        def test_shared(self): pass
    class Case(Mixin, unittest.TestCase):
        def test_own(self): pass
    @pytest.mark.parametrize("a", (1, 2))
    class TestOuter:
        class TestInner:
            def test_deep(self, a): pass
    """


def cases_in(project, text):
    project.write("test_a.py", text)
    return checkout.tests_in(Folder(), calls_in("pytest")[0], "test_a.py")


def test_cases_are_counted_from_the_text(project):
    assert cases_in(project, SOURCE) == {
        "test_plain": 1,
        "test_product": 12,
        "test_computed": 20,
        "Case::test_own": 1,
        "Case::test_shared": 1,
        "TestOuter::TestInner::test_deep": 2,
    }


@pytest.mark.parametrize("text", [b"def test_a(:", b"\0", b"(" * 10_000])
def test_a_file_that_cannot_be_parsed_shows_no_test(project, text):
    assert cases_in(project, text) == {}


@pytest.mark.parametrize(
    ("command", "config", "files"),
    [
        ("pytest", "testpaths = u*", ["unit/test_a.py"]),
        ("pytest $ARGS", "testpaths = unit", ["unit/test_a.py"]),
        ("pytest", "norecursedirs = s*", ["unit/test_a.py"]),
        ("pytest unit", "python_files = check_*.py", ["unit/check_b.py"]),
        ("pytest", "python_files = unit/*.py", ["unit/check_b.py", "unit/test_a.py"]),
        ("pytest --strict-markers unit", "", ["unit/test_a.py"]),
        ("pytest **/check_?.py", "", ["unit/check_b.py"]),
        ("pytest --pyargs pkg", "", ["pkg/test_c.py"]),
        ("pytest --pyargs pkg.test_c unit", "", ["pkg/test_c.py", "unit/test_a.py"]),
        ("${PREFIX}coverage run $BRANCH -m pytest unit", "", ["unit/test_a.py"]),
    ],
)
def test_the_files_that_a_call_may_run(project, command, config, files):
    for name in ("unit/test_a.py", "unit/check_b.py", "src/pkg/test_c.py"):
        project.write(name, "def test_it(): pass")
    project.write("pytest.ini", f"[pytest]\n{config}")
    (call,) = calls_in(command)
    assert checkout.possible_files(Folder(), call) == files
    assert checkout.tests_in(Folder(), call, files[0]) == {"test_it": 1}


def test_a_program_in_a_variable_is_not_taken_for_pytest():
    assert calls_in("$RUNNER tests") == calls_in("$DOCKER run image python -m pytest") == ()
