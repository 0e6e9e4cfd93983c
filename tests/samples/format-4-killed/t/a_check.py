import pytest


@pytest.mark.xdist_group("one")
def test_one():
    pass


def test_two():
    pass
