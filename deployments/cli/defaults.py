"""The models that `strictserve` serves if the user names none."""

CPU_MODEL = "ibm-granite/granite-4.0-350m"
GPU_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
