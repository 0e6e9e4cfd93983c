steps:
  - label: Lint, types and tests
    key: ci
    command: bash .ci/run
    timeout_in_minutes: 15
