import pytest

from tests.build.insights.builds import Pipeline


@pytest.fixture
def build(project):
    return Pipeline(project)
