"""The request that an ingress replica is working on, for every queue and record on its way."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from deployments.protocol.tenant import ANONYMOUS, Tenant

Phase = Literal["fetch_images", "compile", "queue", "generate", "check"]


@dataclass(slots=True)
class RequestContext:
    """It has no place for a client's text, so none can reach a log or a trace from here."""

    tenant: Tenant = ANONYMOUS
    own_ahead: int = 0  # its key's requests that were ongoing here when it came
    cache_namespace: str | None = None  # its part of the prefix cache, on a server with keys
    model: str = ""
    outcome: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def begin(self, phase: Phase) -> None:
        """Ends the phase before. Only a traced visit takes note."""


VISIT: ContextVar[RequestContext] = ContextVar("visit")


def current_context() -> RequestContext:
    return VISIT.get(None) or RequestContext()
