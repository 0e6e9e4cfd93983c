format: 1
steps:
  tests:
    after: [echo published]
  named:
    style: jobs
