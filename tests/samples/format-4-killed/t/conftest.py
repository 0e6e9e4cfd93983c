def pytest_sessionfinish():
    print("done")
