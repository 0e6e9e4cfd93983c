# vLLM's LoRA tensor-parallel step before it was sharded, rebuilt from the
# figures in https://github.com/vllm-project/vllm/pull/52350.
group: LoRA
steps:
- label: LoRA TP (Distributed)
  key: lora-tp-distributed
  timeout_in_minutes: 60
  num_devices: 4
  commands:
  - export VLLM_WORKER_MULTIPROC_METHOD=spawn
  - export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
  - pytest -v -s -x lora/test_chatglm3_tp.py
  - pytest -v -s -x lora/test_llama_tp.py
  - pytest -v -s -x lora/test_qwen3_with_multi_loras.py
  - pytest -v -s -x lora/test_olmoe_tp.py
  - pytest -v -s -x lora/test_gptoss_tp.py
  - pytest -v -s -x lora/test_qwen35_densemodel_lora.py
  - pytest -v -s -x lora/test_gemma4_tp.py
