import time

import pytest


@pytest.fixture(scope="module")
def model():
    time.sleep(0.1)


def test_one(model):
    pass


def test_two(model):
    pass
