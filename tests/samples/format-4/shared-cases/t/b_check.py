import pytest


@pytest.mark.parametrize("url", ["/one", "/two"])
def test_route(url):
    pass
