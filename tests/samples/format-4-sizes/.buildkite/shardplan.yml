steps:
  tests:
    gpus: 4
    needs_gpus: {a_check.py: 2}
    sizes:
      2: {agents: {queue: gpu-2}}
