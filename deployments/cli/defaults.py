"""The models that are served if none is named."""

CPU_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
GPU_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
