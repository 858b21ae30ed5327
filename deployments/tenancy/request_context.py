"""The current request's tenant and usage, which queues, metrics, logs and traces read."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from deployments.protocol.tenant import ANONYMOUS, Tenant

Phase = Literal["fetch_images", "compile", "queue", "generate", "check"]


@dataclass(slots=True)
class RequestContext:
    """It has no field for a client's text, so none can reach a log or a trace from here."""

    tenant: Tenant = ANONYMOUS
    tenant_ongoing_at_arrival: int = (
        0  # its tenant's ongoing requests at this ingress replica when it arrived
    )
    cache_namespace: str | None = None  # its tenant's part of the prefix cache, if there are keys
    model: str = ""
    outcome: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def begin(self, phase: Phase) -> None:
        """Ends the previous phase. This does nothing unless the request is traced."""


REQUEST_CONTEXT: ContextVar[RequestContext] = ContextVar("request_context")


def current_context() -> RequestContext:
    return REQUEST_CONTEXT.get(None) or RequestContext()
