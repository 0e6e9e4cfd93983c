import time

import pytest


@pytest.fixture(scope="module", params=["small"])
def model():
    time.sleep(0.1)


@pytest.mark.parametrize("size", ["big", "mid", "low"])
def test_size(model, size):
    pass
