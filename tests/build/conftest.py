import pytest

from tests.build.builds import Pipeline


@pytest.fixture
def build(project):
    return Pipeline(project)
