"""The Serve deployment that takes HTTP."""

from functools import partial

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.config import Settings
from deployments.ingress.application import create_app
from deployments.ingress.http.admission import Admission
from deployments.ingress.service import IngressService
from deployments.ingress.stored_responses.store import ask_store
from deployments.serve_internals.cluster_state import proxy_http_options
from deployments.serve_internals.inline_body import accept_inline_bodies
from deployments.support.gc_tuning import raise_gc_threshold
from deployments.tenancy.api_keys import load_keys
from deployments.tenancy.limits.coordinator_actor import CoordinatorActor


@serve.ingress()
class Ingress:
    async def __init__(  # type: ignore[misc]
        self,
        settings: Settings,
        handles: dict[str, DeploymentHandle],
        store: DeploymentHandle | None,
    ) -> None:
        raise_gc_threshold()
        accept_inline_bodies()
        keys = load_keys(settings, proxy_http_options().host)
        max_body_bytes = int(settings.ingress.max_body_mb * 2**20)
        self._service = IngressService(settings, handles)
        coordinator = CoordinatorActor()
        self._admission = Admission(
            keys, self._service.count, coordinator.sync, coordinator.name, settings.ingress.traces
        )
        if self._admission.has_limits:
            await coordinator.start()
        self._app = create_app(
            self._service,
            keys,
            max_body_bytes,
            playground=settings.ingress.playground,
            ignores_unknown=settings.ingress.unknown_fields == "ignore",
            ask_store=partial(ask_store, store) if store else None,
            attend=self._admission.attend,
            local_only=not (keys or settings.allow_anonymous),
        )

    async def __del__(self) -> None:
        await self._service.close()
        await self._admission.close()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app
