import pytest

from tests.faulty_builds import FaultyBuild, write_checkout


# One seed for each fault, on the two stores in turn. benchmarks/shared_faults.py runs 200.
@pytest.mark.parametrize("seed", [0, 3, 4, 7, 8, 11, 12, 14, 17])
def test_no_fault_loses_a_test_or_hides_a_failure(project, tmp_path, seed):
    write_checkout(project)
    assert FaultyBuild(project, tmp_path / "build", seed).run().wrong == []
