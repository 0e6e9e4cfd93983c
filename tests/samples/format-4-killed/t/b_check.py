import time


def test_one():
    pass


def test_two():
    time.sleep(60)
