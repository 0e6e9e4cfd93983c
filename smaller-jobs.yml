# Settings for the example. In vLLM 0.36.0, three of the step's seven files ask for no more than 2 of its 4 GPUs.
# Move this file to .buildkite/shardplan.yml, and every command reads it.
steps:
  lora-tp-distributed:
    needs_gpus:
      test_gptoss_tp.py: 2
      test_olmoe_tp.py: 2
      test_qwen3_with_multi_loras.py: 2
    sizes:
      2: {num_devices: 2}
