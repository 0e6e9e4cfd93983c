import pytest

from tests.runtime.step import Step


@pytest.fixture
def step(tmp_path):
    return Step(tmp_path.resolve())
