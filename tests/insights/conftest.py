import pytest

from tests.insights.builds import Pipeline


@pytest.fixture
def build(project):
    return Pipeline(project)
