format: 1
queues:
  - {name: gpu, agents: 3, gpus_per_agent: 2, gpu: L4, memory: 24GiB, cost_per_hour: 1.5, hosts: [gpu-1], devices: [l4]}
