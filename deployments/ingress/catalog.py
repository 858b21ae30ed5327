"""The names that clients may give as `model`, and the deployment that serves each."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from ray.serve.handle import DeploymentHandle

from deployments.config import ModelSettings, Settings
from deployments.ingress.dispatch import ask
from deployments.protocol.errors import ApiError
from deployments.protocol.events import ModelCard
from deployments.support.single_flight import SingleFlight

MODEL_CARD_TIMEOUT_S = 1  # how long a listing of models waits for a replica


class ModelHandle:
    """A model's deployment, which also serves its adapters."""

    def __init__(self, settings: ModelSettings, handle: DeploymentHandle) -> None:
        self.settings, self.handle = settings, handle
        self.scales_to_zero = settings.autoscaling.get("min_replicas") == 0
        self.generate = self._method("generate")
        self.tokenize = self._method("tokenize")
        self.detokenize = self._method("detokenize")
        self._get_max_model_len = self._method("max_model_len")
        self._last_max_model_len: int | None = None
        self._reads_images: bool | None = None
        # The cards of a model and of all its adapters share one call to a replica.
        self._max_model_len_call = SingleFlight[int]()

    def adapter(self, name: str) -> str | None:
        return None if name == self.settings.name else name

    async def card(self, name: str) -> ModelCard:
        base_model = self.settings.name if self.adapter(name) else None
        return ModelCard(base_model, await self._max_model_len())

    async def reads_images(self, patience_s: float) -> bool:
        """Only a replica knows, so the first call asks one."""
        if self._reads_images is None:
            self._reads_images = await ask(self._method("reads_images"), timeout_s=patience_s)
        return self._reads_images

    def _method(self, name: str) -> DeploymentHandle:
        return self.handle.options(
            method_name=name,
            stream=True,
            request_serialization="pickle",  # the default, cloudpickle, is slower
            response_serialization="pickle",
        )

    async def _max_model_len(self) -> int | None:
        """From the config, or else from a replica.

        A model that scales to zero is not asked, because the call would start a replica.
        """
        configured = self.settings.engine.get("max_model_len")
        if isinstance(configured, int) and configured > 0:
            return configured
        if not self.scales_to_zero:
            with suppress(ApiError):
                call = partial(ask, self._get_max_model_len, timeout_s=MODEL_CARD_TIMEOUT_S)
                self._last_max_model_len = await self._max_model_len_call.run(call)
        return self._last_max_model_len


def catalog(settings: Settings, handles: Mapping[str, DeploymentHandle]) -> dict[str, ModelHandle]:
    models = [ModelHandle(model, handles[model.name]) for model in settings.models]
    return {name: each for each in models for name in (each.settings.name, *each.settings.adapters)}
