format: 1
budget: 15m
confidence: 90%
margin: 0.05
max_shards: 8
budget_includes_setup: true
mirror_parallelism: false
interpolation: true
exclude: [env.NIGHTLY=1]
steps:
  tests:
    gpus: 2
    queue: gpu
    tests: ["true last"]
    setup: ["true first"]
    never_split: [b_check.py]
    together: [["true last", b_check.py]]
    apart: [[a_check.py, b_check.py]]
    alone: []
    preflight: false
