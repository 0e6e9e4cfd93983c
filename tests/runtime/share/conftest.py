import pytest

from tests.runtime.share.shared_step import SharedStep


@pytest.fixture
def step(tmp_path):
    return SharedStep(tmp_path.resolve())
