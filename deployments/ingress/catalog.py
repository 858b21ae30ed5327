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

CARD_PATIENCE = 1  # seconds that a listing of models waits for a replica


class ModelHandle:
    """A model's deployment, which also serves its adapters."""

    def __init__(self, settings: ModelSettings, handle: DeploymentHandle) -> None:
        self.settings, self.handle = settings, handle
        self.may_sleep = settings.autoscaling.get("min_replicas") == 0
        self.generate, self.tokenize, self.detokenize, self._max_model_len = (
            handle.options(
                method_name=name,
                stream=True,
                request_serialization="pickle",  # the default, cloudpickle, is slower
                response_serialization="pickle",
            )
            for name in ("generate", "tokenize", "detokenize", "max_model_len")
        )
        self._last_heard: int | None = None
        self._asking = SingleFlight[int]()  # A listing asks once, however many adapters it has.

    def adapter(self, name: str) -> str | None:
        return None if name == self.settings.name else name

    async def card(self, name: str) -> ModelCard:
        return ModelCard(self.adapter(name) and self.settings.name, await self._context())

    async def _context(self) -> int | None:
        """Unless the config gives a number, only a replica knows. Asking never starts one."""
        given = self.settings.engine.get("max_model_len")
        if isinstance(given, int) and given > 0:
            return given
        if not self.may_sleep:
            with suppress(ApiError):
                question = partial(ask, self._max_model_len, patience=CARD_PATIENCE)
                self._last_heard = await self._asking.run(question)
        return self._last_heard


def catalog(settings: Settings, handles: Mapping[str, DeploymentHandle]) -> dict[str, ModelHandle]:
    bases = [ModelHandle(model, handles[model.name]) for model in settings.models]
    return {name: base for base in bases for name in (base.settings.name, *base.settings.adapters)}
