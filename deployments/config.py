"""The builder's arguments: the `args` of an application in a Serve config."""

import dataclasses
import pkgutil
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from ray.serve.config import AutoscalingConfig

from deployments.protocol.limits import CPU_SECONDS, LABEL_LOGPROBS, MEMORY_MB
from deployments.protocol.options import JsonOptions

# Engine arguments that strictserve sets itself, or that would break its logits processors.
_RESERVED_ENGINE_ARGUMENTS = {
    "model",
    "served_model_name",
    "logits_processors",
    "worker_extension_cls",
    "skip_tokenizer_init",
    "data_parallel_size",
}
_FAMILIES_DIRECTORY = (
    Path(__file__).parent / "replica" / "families"
)  # has one module for each family
# The kinds of parallelism that add ranks. Decode context parallelism reuses the tensor ranks.
_RANK_FACTORS = ("tensor", "pipeline", "prefill_context")
DEFAULT_MAX_LORAS = 8  # adapters in one batch
# vLLM's part of the memory of a fractional GPU. The rest is left for CUDA itself.
FRACTIONAL_GPU_UTILIZATION = 0.9


NonEmpty = Annotated[str, Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class _DeploymentSection(_Section):
    autoscaling: dict[str, Any] = {}
    """Ray Serve's `autoscaling_config`. By default there is one replica."""
    max_surge_percent: Annotated[int, Field(ge=0, le=100)] = 25
    """Extra replicas that an update starts before it stops old ones, rounded up. It waits for room
    for them. With 0 it needs no room, and stops old ones first."""

    @field_validator("autoscaling")
    @classmethod
    def _check_autoscaling_options(cls, given: dict[str, Any]) -> dict[str, Any]:
        if unknown := sorted(given.keys() - AutoscalingConfig.model_fields.keys()):
            raise ValueError(f"Ray Serve has no autoscaling option {unknown[0]!r}")
        return AutoscalingConfig(**given).model_dump(include=set(given))


class Resources(_Section):
    """What one replica reserves, on one node."""

    num_cpus: NonNegativeFloat = 1
    """CPUs."""
    num_gpus: NonNegativeFloat | None = None
    """By default one for each rank of tensor, pipeline and prefill context parallelism. A fraction
    also limits `gpu_memory_utilization`. 0 needs the `cpu` extra."""
    accelerator_type: str | None = None
    """One of Ray's names, such as `H100`."""


class Markers(_Section):
    """The text around a model's thinking."""

    start: NonEmpty
    """Such as `<think>`."""
    end: NonEmpty
    """Such as `</think>`."""
    gap: str = "\n\n"
    """What the model writes between `end` and a document or a call."""


class ModelSettings(_DeploymentSection):
    model: str
    """A Hugging Face name or a path."""
    name: str = ""
    """What clients call it. By default, `model`."""
    adapters: dict[NonEmpty, NonEmpty] = {}
    """[LoRA adapters](adapters.md): what clients call each, and its Hugging Face name or path."""
    engine: dict[str, Any] = {}
    """vLLM's engine arguments, such as `max_model_len`."""
    env: dict[str, str] = {}
    """Environment variables for the engine."""
    resources: Resources = Resources()
    """What one replica reserves."""
    json_options: JsonOptions = JsonOptions()
    """Defaults for the request field of this name."""
    max_ongoing_requests: PositiveInt = 128
    """Requests that one replica works on at once, and an eighth more from
    [keys with few requests](teams.md#fair-shares)."""
    max_queued_requests: PositiveInt = 256
    """Requests that wait for a replica, at each ingress replica. Beyond that, the newest of the
    API key with most gets a 429. So does a request for several choices, at a replica with as many
    sequences as both limits together."""
    route_by_cache: bool = True
    """[Prefer a replica](routing.md) that holds a request's schema, prefix or adapter. Without
    this, a request goes to the emptier of any two."""
    share_prefix_cache: bool = False
    """Let all API keys use [one prefix cache](teams.md#the-prefix-cache), where one can confirm a
    guess at another's prompt. By default each key name has its own."""
    default_max_tokens: PositiveInt = 8192
    """The cap on the budget of a request that sets none."""
    jump_forward: bool = True
    """Append forced tokens without a forward pass for each."""
    tool_syntax: str = "auto"
    """The model's [family](models.md). `auto` reads it off the chat template."""
    reasoning: Markers | Literal["auto", "off"] = "auto"
    """`auto` looks for known markers in the chat template."""
    chat_template: str | None = None
    """Jinja text, in place of the tokenizer's template."""
    stream_gap_ms: NonNegativeFloat = 500
    """The longest that a busy replica waits between a stream's messages, to send fewer."""
    stall_timeout_s: PositiveFloat = 120
    """An engine that makes no progress for so long is replaced."""
    grammar_cache_mb: PositiveFloat = 32
    """Serialised grammars that a replica keeps loaded."""
    grammar_cpu_s: PositiveFloat = 10
    """CPU time in which a replica must write tools' grammar in the model's notation, or match
    `x-verbatim` strings against a prompt."""
    log_crashed_batch: bool = False
    """Let vLLM log the batch of an engine that crashes. It holds token ids of clients' text."""

    @model_validator(mode="after")
    def _fill_name_and_check_adapters(self) -> Self:
        self.name = self.name or self.model
        if self.adapters and not self.engine_arguments["enable_lora"]:
            raise ValueError("adapters need the engine's enable_lora")
        return self

    @model_validator(mode="after")
    def _check_gpus(self) -> Self:
        """What Ray reserves must agree with what vLLM will use."""
        gpus, given = self.gpus, f"resources.num_gpus is {self.gpus:g}"
        if self.ranks > 1 and 0 < gpus < self.ranks:
            raise ValueError(f"{given}, but the engine has {self.ranks} ranks")
        if gpus > 1 and gpus % 1:
            raise ValueError(f"{given}, but Ray reserves only whole GPUs above 1")
        utilization = self.engine.get("gpu_memory_utilization")
        if 0 < gpus < 1 and utilization is not None and float(utilization) > gpus:
            raise ValueError(f"{given}, but the engine's gpu_memory_utilization is {utilization}")
        if gpus and "CUDA_VISIBLE_DEVICES" in self.env:
            raise ValueError("env.CUDA_VISIBLE_DEVICES would replace the GPUs that Ray reserves")
        return self

    @field_validator("tool_syntax")
    @classmethod
    def _check_family_exists(cls, given: str) -> str:
        known = [
            "auto",
            *(module.name for module in pkgutil.iter_modules([str(_FAMILIES_DIRECTORY)])),
        ]
        if given not in known:
            raise ValueError(f"it must be one of {', '.join(known)}")
        return given

    @field_validator("engine")
    @classmethod
    def _check_engine_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        from vllm.engine.arg_utils import AsyncEngineArgs  # slow, and the ingress never needs it

        known = {field.name for field in dataclasses.fields(AsyncEngineArgs)}
        for key in given:
            if key in _RESERVED_ENGINE_ARGUMENTS:
                raise ValueError(f"the engine argument {key!r} cannot be set under strictserve")
            if key not in known:
                raise ValueError(f"vLLM has no engine argument {key!r}")
            if key.endswith("_parallel_size") and type(given[key]) is not int:
                raise ValueError(f"the engine argument {key!r} must be an integer")
        return given

    @property
    def engine_arguments(self) -> dict[str, Any]:
        defaults: dict[str, Any] = {"model": self.model, "served_model_name": self.name}
        defaults["max_logprobs"] = LABEL_LOGPROBS  # Clients still get at most 20.
        if self.adapters:
            defaults |= {
                "enable_lora": True,
                "max_loras": min(len(self.adapters), DEFAULT_MAX_LORAS),
            }
            defaults["max_cpu_loras"] = max(len(self.adapters), self.engine.get("max_loras", 0))
        if self.ranks > 1:
            defaults["distributed_executor_backend"] = "mp"
        if 0 < self.gpus < 1:
            defaults["gpu_memory_utilization"] = FRACTIONAL_GPU_UTILIZATION * self.gpus
        return defaults | self.engine

    @property
    def reserved_slots(self) -> int:
        """The requests beyond `max_ongoing_requests` that a replica takes from light tenants."""
        return self.max_ongoing_requests // 8

    @property
    def ranks(self) -> int:
        return prod(self.engine.get(f"{kind}_parallel_size", 1) for kind in _RANK_FACTORS)

    @property
    def gpus(self) -> float:
        return self.ranks if self.resources.num_gpus is None else self.resources.num_gpus


class StoredResponses(_Section):
    """What `/v1/responses` keeps in memory, for later requests to refer to."""

    enabled: bool = True
    """Whether anything is kept."""
    max_mb: PositiveFloat = 256
    """For the whole service. Beyond it, the oldest go."""
    max_age_s: PositiveFloat = 3600
    """How long a response is kept."""


class ImageLimits(_Section):
    """What one request's [images](images.md) may be."""

    hosts: list[Annotated[str, Field(pattern=r"^(\*\.)?[^*/@\s]+$")]] = []
    """Where URLs may point, redirects too: `example.com`, `example.com:8443` or `*.example.com`.
    `data:` URLs need none."""
    max_count: NonNegativeInt = 32
    """Images in one request."""
    max_mb: PositiveFloat = 20
    """Their files together. `data:` URLs also count towards `max_body_mb`."""
    max_megapixels: PositiveFloat = 64
    """Their pixels together, before the model's processor scales them."""
    fetch_timeout_s: PositiveFloat = 10
    """The time to fetch them all."""


class Traces(_Section):
    """Where [OpenTelemetry traces](teams.md#traces) go."""

    endpoint: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")]
    """A collector's OTLP address over HTTP, without `/v1/traces`, such as `http://collector:4318`.
    Credentials go in `OTEL_EXPORTER_OTLP_HEADERS`."""
    sample_ratio: Annotated[float, Field(ge=0, le=1)] = 1
    """The share that is traced of requests with no `traceparent`. The others follow their flag."""


class IngressSettings(_DeploymentSection):
    num_cpus: NonNegativeFloat = 1
    """CPUs that one ingress replica reserves."""
    max_body_mb: PositiveFloat = 8
    """A larger body gets a 413."""
    queue_timeout_s: PositiveFloat = 60
    """A request that finds no replica in this time gets a 503."""
    request_timeout_s: PositiveFloat = 600
    """A request's deadline, and the time that a stopping replica gets to finish its work."""
    schema_cpu_s: PositiveFloat = CPU_SECONDS
    """CPU time for compiling a schema, and again for each final check."""
    schema_memory_mb: Annotated[int, Field(ge=512)] = MEMORY_MB
    """Address space for the same."""
    schema_cache_mb: PositiveFloat = 256
    """Compiled schemas that one ingress replica keeps."""
    unknown_fields: Literal["refuse", "ignore"] = "refuse"
    """What a request with an unknown field gets: a 400, or a reply header that names the field."""
    stored_responses: StoredResponses = StoredResponses()
    """What `/v1/responses` keeps."""
    images: ImageLimits = ImageLimits()
    """Where images may come from, and how large they may be."""
    playground: bool = True
    """Serve the page at `/playground`."""
    traces: Traces | None = None
    """Off by default."""


class Settings(_Section):
    models: Annotated[list[ModelSettings], Field(min_length=1)]
    """Each is a deployment that scales alone."""
    ingress: IngressSettings = IngressSettings()
    """The deployment that takes HTTP."""
    api_key_file: Path | None = None
    """Keys, one a line, on every node, with any [names and limits](teams.md).
    `STRICTSERVE_API_KEYS` adds keys, separated by commas."""
    allow_anonymous: bool = False
    """With no key, listen beyond loopback, and answer any `Origin` and `Host`."""

    @model_validator(mode="after")
    def _check_names_are_unique(self) -> Self:
        names = [name for model in self.models for name in (model.name, *model.adapters)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two models are named {repeated[0]!r}")
        return self
