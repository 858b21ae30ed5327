"""The models that `strictserve` serves if the user names none."""

CPU_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
GPU_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
