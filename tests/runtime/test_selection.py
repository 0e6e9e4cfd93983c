import json

import pytest

from tests.runtime.step import ALL, needs, passed, ran


def test_every_shard_collects_everything_and_random_ids_leave_the_digest_alone(step):
    step.write("tests/backends.py", "ALL = ['cpu']")
    step.tests("a", "import backends; backends.ALL += ['cuda']")
    step.tests("b", """
        import backends, uuid
        @pytest.mark.parametrize("name", backends.ALL)
        def test_each(name): ran(name)
        @pytest.mark.parametrize("name,path", [("p", "x"), ("q", "x"), *((name, uuid.uuid4().hex) for name in "rstu")])
        def test_random(name, path): ran(name)
        def test_filtered(): ran("filtered")
        """)  # fmt: skip
    step.entry["units"] = {"tests/test_a.py": 0, "tests/test_b.py::test_each": 1}
    step.entry["units"] |= {"tests/test_b.py::test_random[p-x]": 0, "tests/test_b.py::test_random[q-x]": 1}
    jobs = passed(step.build("pytest tests -k 'not filtered'"))
    assert ran(jobs) == ["cpu", "cuda", *"pqrstu"]
    first, second = (job.manifests[0] for job in jobs)
    assert (first["collection_size"], first["collection_digest"]) == (8, second["collection_digest"])
    assert first["left_tests"] == {"tests/test_b.py": 2, "tests/test_b.py::test_each": 2}
    fewer = step.shard(0, "pytest tests -k 'not filtered and not cuda'")
    assert fewer.manifests[0]["collection_digest"] != first["collection_digest"]


def test_collect_own_imports_only_this_shards_files(step):
    step.entry["collect"] = "own"
    step.tests("b", "ran('imported')\ndef test_b(): ran('b')")
    job = step.shard(0)
    assert job.ran == ["a1", "a2"]
    assert (job.manifests[0]["collect"], job.manifests[0]["left_file_count"]) == ("own", 1)
    assert step.shard(0, "pytest tests -k test_b").status == 0
    assert step.shard(0, "pytest tests -k nothing").status == 5


def test_an_emptied_shard_passes_unless_nothing_is_selected(step):
    step.write("conftest.py", "def pytest_sessionfinish(exitstatus): print('status', int(exitstatus))")
    emptied = step.shard(0, "pytest tests/test_b.py::test_1")
    assert (emptied.status, emptied.ran) == (0, []) and "status 0" in emptied.output
    assert step.shard(0, "pytest tests -m nothing").status == 5


def test_a_collection_error_fails_a_shard_that_does_not_own_the_file(step):
    step.tests("b", "import no_such_module")
    job = step.shard(0)
    assert job.status == 2 and "no_such_module" in job.output


def test_cases_over_a_set_each_run_once(step):
    step.tests("a", """
        @pytest.mark.parametrize("c", {(c,) for c in "abcdefgh"})
        def test_place(c): ran(c[0])
        @pytest.mark.parametrize("c", set("ABCDEFGH"), ids=list("stuvwxyz"))
        def test_label(c): ran(c)
        """)  # fmt: skip
    for number, label in enumerate("stuvwxyz"):
        step.entry["units"][f"tests/test_a.py::test_place[c{number}]"] = number % 2
        step.entry["units"][f"tests/test_a.py::test_label[{label}]"] = number % 2
    assert ran(passed(step.build("pytest tests/test_a.py"))) == list("ABCDEFGHabcdefgh")


def tied(step, files):
    """Each test is planned apart from the one before, and the result says which tests ran on each shard."""
    step.entry["units"] = {}
    for file, tests in files.items():
        step.tests(file, "".join(f"{mark}\ndef test_{name}(): ran('{name}')\n" for name, mark in tests.items()))
        for name in tests:
            step.entry["units"][f"tests/test_{file}.py::test_{name}"] = len(step.entry["units"]) % 2
    return [" ".join(job.ran) for job in passed(step.build())]


@pytest.mark.parametrize("plugins", [[], ["pytest_dependency"]])
def test_dependencies_stay_together_by_their_scopes(step, plugins):
    step.use(*plugins)
    mark = "@pytest.mark.dependency"
    a = {"a": f"{mark}()", "b": f"{mark}(depends=['test_a'])", "c": f"{mark}(name='base')", "d": f"{mark}()"}
    b = {
        "e": f"{mark}(depends=['tests/test_a.py::test_d'], scope='session')",
        "f": f"{mark}(depends=['base'], scope='package')",
        "g": f"{mark}(name='test_d')",
        "h": f"{mark}(depends=['test_d'])",
    }
    if plugins:
        step.write("tests/__init__.py", "")
    assert tied(step, {"a": a, "b": b}) == ["a b c f g h", "d e"]


def test_a_dependency_that_is_named_as_the_test_runs(step):
    step.features.add("ties")
    step.use("pytest_dependency")
    step.tests("a", "@pytest.mark.dependency(name='base')\ndef test_a(): ran('a')")
    step.tests(
        "b",
        "from pytest_dependency import depends\ndef test_b(request): depends(request, ['base'], 'session'); ran('b')",
    )
    assert [job.ran for job in passed(step.build())] == [["a", "b"], []]


@pytest.mark.parametrize(
    ("plugins", "expected"), [([], ["a b c f", "d e g h"]), (["pytest_order.plugin"], ["b f c a", "e g h d"])]
)
def test_ordered_tests_stay_together(step, plugins, expected):
    step.use(*plugins)
    mark = "@pytest.mark.order"
    a = {
        "a": f"{mark}('last')",
        "b": f"{mark}(0)",
        "c": "",
        "d": f"{mark}(after=['test_b.py::test_e', 'test_b.py::test_h'])",
    }
    b = {"e": "", "f": f"{mark}(index=1, before='test_a.py::test_c')", "g": f"{mark}(before='test_h')", "h": ""}
    assert tied(step, {"a": a, "b": b}) == expected


def test_an_xdist_group_stays_together_under_its_plain_ids(step):
    step.features.add("ties")
    step.use("xdist.plugin")
    step.write("conftest.py", """
        import pytest
        @pytest.hookimpl(tryfirst=True)
        def pytest_collection_modifyitems(items):
            for item in items:
                if item.name == "test_1":
                    item.add_marker(pytest.mark.xdist_group("db"))
        """)  # fmt: skip
    jobs = passed(step.build("pytest tests -n 1 --dist loadgroup"))
    assert ran(jobs) == ALL and jobs[1].ran == ["b2"]
    tests = jobs[0].manifests[0]["tests"]
    assert sorted(tests) == ["tests/test_a.py::test_1", "tests/test_a.py::test_2", "tests/test_b.py::test_1"]
    assert {outcome for outcome, _ in tests.values()} == {"passed"}


def test_collect_own_refuses_a_tie_that_it_cannot_see_whole(step):
    step.features.add("ties")
    step.entry["collect"] = "own"
    step.tests("a", "@pytest.mark.run(order=1)\ndef test_1(): ran('a1')")
    job = step.shard(0)
    assert job.status and not job.ran and "Remove `collect: own`" in job.output


def test_a_file_that_is_no_python_module_stays_whole(step):
    step.write("tests/cells.book", "")
    step.write("conftest.py", """
        import os, pytest
        class Cell(pytest.Item):
            def runtest(self): print(self.name, file=open(os.environ["RAN"], "a"))
        class Book(pytest.File):
            def collect(self): return [Cell.from_parent(self, name=name) for name in "xyz"]
        def pytest_collect_file(parent, file_path):
            if file_path.suffix == ".book": return Book.from_parent(parent, path=file_path)
        """)  # fmt: skip
    step.entry["units"] = {"tests/cells.book::x": 1, "tests/cells.book::y": 0, "tests/cells.book::z": 1}
    assert [job.ran for job in passed(step.build("pytest tests/cells.book"))] == [[], ["x", "y", "z"]]


def test_a_real_notebook_stays_whole(step):
    needs("ipykernel")
    step.use("nbval.plugin")
    sources = ["import os; x = 'cell'", "print(x, file=open(os.environ['RAN'], 'a'), flush=True)"]
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**cell, "source": source} for source in sources]
    step.write("n.ipynb", json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))
    step.entry["units"] = {"n.ipynb::Cell 0": 0, "n.ipynb::Cell 1": 1}
    assert [job.ran for job in passed(step.build("pytest --nbval-lax n.ipynb"))] == [["cell"], []]
