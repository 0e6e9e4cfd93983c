steps:
  - label: Plan shards
    key: plan
    plugins:
      - ./:
          pipeline: .buildkite/tests.yml
          step: tests
          timings: .buildkite/timings.csv
          budget: 8m
