import pytest


@pytest.mark.parametrize("n", [1, 2])
def test_one(n):
    pass


@pytest.mark.skip
def test_off():
    pass
