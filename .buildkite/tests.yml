steps:
  - label: Tests
    key: tests
    commands:
      - python3 -m venv .venv
      - . .venv/bin/activate
      - pip install --quiet -e ".[test]"
      - python -m pytest -v tests

  - label: Everything, with lint and packaging
    key: everything
    branches: main
    command: .ci/run
