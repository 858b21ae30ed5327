"""OpenTelemetry traces: a span for a request, and one under it for each phase."""

from dataclasses import dataclass

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers

from deployments.config import Traces
from deployments.protocol.tenant import Tenant
from deployments.tenancy.request_context import Phase, RequestContext


@dataclass(slots=True, kw_only=True)
class TracedRequestContext(RequestContext):
    """Records an error by its code alone, because its message may quote the client."""

    tracer: Tracer
    root: Span
    phase: Phase | None = None
    span: Span | None = None

    def begin(self, phase: Phase) -> None:
        if phase != self.phase and self.root.is_recording():
            if self.span:
                self.span.end()
            self.phase = phase
            self.span = self.tracer.start_span(phase, set_span_in_context(self.root))

    def end(self) -> None:
        self.root.set_attributes(
            {
                "gen_ai.request.model": self.model,
                "gen_ai.usage.input_tokens": self.prompt_tokens,
                "gen_ai.usage.output_tokens": self.completion_tokens,
                "strictserve.key": self.tenant.name,
                "strictserve.outcome": self.outcome,
            }
        )
        for span in filter(None, (self.span, self.root)):
            if self.outcome not in ("ok", "disconnected"):
                span.set_status(StatusCode.ERROR)
                span.set_attribute("error.type", self.outcome)
            span.end()


class Tracing:
    def __init__(self, settings: Traces) -> None:
        resource = Resource.create({"service.name": "strictserve"})
        self._provider = TracerProvider(
            ParentBasedTraceIdRatio(settings.sample_ratio),
            resource.merge(OTELResourceDetector().detect()),  # so that OTEL_SERVICE_NAME wins
        )
        exporter = OTLPSpanExporter(f"{settings.endpoint.rstrip('/')}/v1/traces")
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("strictserve")
        self._propagator = TraceContextTextMapPropagator()

    def start_request(self, tenant: Tenant, route: str, headers: Headers) -> TracedRequestContext:
        parent = self._propagator.extract(headers, Context())
        attributes = {"http.request.method": "POST", "http.route": route}
        root = self._tracer.start_span(f"POST {route}", parent, SpanKind.SERVER, attributes)
        return TracedRequestContext(tenant, tracer=self._tracer, root=root)

    def close(self) -> None:
        """Blocks until the remaining spans have been sent."""
        self._provider.shutdown()
