"""The LoRA adapters that a model's engine serves beside its own weights."""

from vllm.config import VllmConfig
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM

from deployments.config import ModelSettings
from deployments.protocol.errors import ApiError


def keep_last_lora_slot_empty(config: VllmConfig, settings: ModelSettings) -> None:
    """Gives a CPU engine one LoRA slot more than it has adapters.

    vLLM gives the base model's rows the slot -1. Its CPU kernels read that as the last slot, and
    would apply the adapter there to those rows.
    """
    if settings.adapters and current_platform.is_cpu():
        config.lora_config.max_loras = config.lora_config.max_cpu_loras = len(settings.adapters) + 1


class Adapters:
    def __init__(self, settings: ModelSettings) -> None:
        self._requests = {
            name: LoRARequest(name, number, path)
            for number, (name, path) in enumerate(settings.adapters.items(), start=1)
        }

    async def load(self, llm: AsyncLLM) -> None:
        """Loads every adapter now. vLLM would do it within a step, where a fault kills it."""
        for name, request in self._requests.items():
            try:
                await llm.add_lora(request)
            except Exception as error:  # The engine's process sends a message, but no type.
                raise ValueError(f"the adapter {name!r} cannot be loaded: {error}") from None

    def lora_request(self, name: str | None) -> LoRARequest | None:
        """Returns the adapter with this name, or None for the base model."""
        if name is not None and name not in self._requests:  # The ingress was updated first.
            raise ApiError("no_replica", "This replica has yet to load the adapter. Try again.")
        return self._requests.get(name or "")
