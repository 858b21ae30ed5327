"""The internal form of a request, which every HTTP dialect is translated to.

`events.py` has the replies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, NamedTuple

from deployments.protocol.content import Image, TextPart, images_in, texts_in
from deployments.protocol.tenant import ANONYMOUS, Tenant
from processors.schema.layout import KeyOrder, Whitespace

OnLength = Literal["error", "close", "partial"]
OnAltered = Literal["error", "accept"]
Choose = Literal["greedy", "debiased"]

DATA_ROLES = ("user", "tool")  # Other messages are instructions, or the model's own words.


@dataclass(frozen=True)
class Sampling:
    """The sampling parameters. None stands for the model's own default."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    seed: int | None = None
    logit_bias: dict[int, float] = field(default_factory=dict)
    logprobs: int | None = None  # how many alternatives to report for each token
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    min_tokens: int = 0
    ignore_eos: bool = False
    bad_words: tuple[str, ...] = ()  # A ban is lifted where the masks leave nothing else.
    allowed_token_ids: tuple[int, ...] = ()  # If it is empty, all are allowed.
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True


@dataclass(frozen=True)
class Chat:
    """A conversation, before the chat template is applied."""

    messages: list[dict[str, Any]]  # in OpenAI's chat shape, each with `MessageContent`
    tools: list[dict[str, Any]] = field(default_factory=list)
    tool_choice: Literal["none", "auto", "required"] = "none"
    parallel_calls: bool = True
    template_arguments: dict[str, Any] = field(default_factory=dict)
    thinking_budget: int | None = None
    effort: str | None = None  # OpenAI's `reasoning_effort`
    add_generation_prompt: bool = True
    continue_final_message: bool = False  # It overrides `add_generation_prompt`.

    @property
    def images(self) -> list[Image]:
        return [image for each in self.messages for image in images_in(each["content"])]

    @property
    def characters(self) -> int:
        return sum(len(text) for each in self.messages for text in texts_in(each["content"]))


class Question(NamedTuple):
    """It is added to a chat's last message, and answered with a probability for each label."""

    text: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class GenerateRequest:
    """What to generate: a chat or raw prompts, with their sampling parameters and budget."""

    prompts: Chat | list[str | list[int]]
    sampling: Sampling
    n: int
    max_tokens: int | None
    stream: bool
    prompt_param: str  # the client's name for the prompt's field, for errors
    budget_param: str  # the same for `max_tokens`
    budget_may_shrink: bool = False  # If set, `max_tokens` shrinks to what the context has left.
    add_special_tokens: bool | None = None  # None adds them to a raw prompt, and not to a chat.
    truncate_prompt_tokens: int | None = None  # -1 keeps what fits beside the budget.
    truncation_side: Literal["left", "right"] = "left"  # where tokens are dropped
    echo: bool = False  # Each choice's text starts with its prompt, or with its prefill.
    return_token_ids: bool = False
    priority: int = 0
    cache_salt: str | None = None
    sources: tuple[TextPart, ...] | None = None  # see `source_parts`
    questions: tuple[Question, ...] = ()  # If there are any, each is a choice, and no text is made.

    @property
    def choices(self) -> int:
        return self.n * (1 if isinstance(self.prompts, Chat) else len(self.prompts))

    @property
    def prefill(self) -> str:
        """The assistant's text that the reply continues. Under a format, it starts the document."""
        chat = self.prompts
        if not (isinstance(chat, Chat) and chat.continue_final_message):
            return ""
        last = chat.messages[-1]
        is_text = last["role"] == "assistant" and isinstance(last["content"], str)
        return last["content"] if is_text and chat.tool_choice != "required" else ""

    def data_texts(self, prompt: int) -> list[str]:
        """Returns the texts that hold the client's data, for one prompt."""
        if isinstance(self.prompts, Chat):
            own = (each for each in self.prompts.messages if each["role"] in DATA_ROLES)
            return [text for each in own for text in texts_in(each["content"])]
        given = self.prompts[prompt]
        return [given] if isinstance(given, str) else []

    def source_parts(self, prompt: int) -> Sequence[TextPart]:
        """Returns the texts from which `x-verbatim` values may be copied, for one prompt."""
        if self.sources is not None:
            return self.sources
        index = None if isinstance(self.prompts, Chat) else prompt
        return [TextPart(index, 0, "user", text) for text in self.data_texts(prompt)]

    def source_texts(self, prompt: int) -> list[str]:
        return [part.text for part in self.source_parts(prompt)]


class Format(NamedTuple):
    """The constraint on the reply's text."""

    kind: Literal[
        "object", "schema", "regex", "choice", "grammar", "gbnf"
    ]  # "grammar" may be GBNF too
    text: str  # the schema or the choices as JSON, or the regex or grammar
    param: str


class Tool(NamedTuple):
    """The constraint on the calls to one tool."""

    name: str
    parameters: str  # a schema, as JSON
    param: str
    is_callable: bool
    grammar: str | None = None  # in Lark, for the one string that a custom tool takes


class ValidatedRequest(NamedTuple):
    """A generation, with the model that it is for and the constraints that are yet to compile."""

    model: str
    generation: GenerateRequest
    format: Format | None
    tools: tuple[Tool, ...]
    options: dict[str, Any]  # the `json_options` that the client set
    text_parts: tuple[TextPart, ...] | None = None  # a chat's, if a schema says `x-verbatim`


class GrammarSpec(NamedTuple):
    """The input of a compile: everything that a grammar depends on."""

    subject: Format | tuple[Tool, ...]
    whitespace: Whitespace
    extra_keys: bool
    parallel_calls: bool = False
    key_order: KeyOrder = "auto"


class ShownSchema(NamedTuple):
    """A response format's schema, as a prompt shows it."""

    text: str
    is_scalar: bool = False  # It allows neither an object nor an array.


class Compiled(NamedTuple):
    """The output of a compile."""

    key: str
    grammar: bytes  # It is pickled, and only replicas unpickle it.
    schema: ShownSchema | None
    checked_after: tuple[str, ...]
    asks_verbatim: bool = False
    check_weight: float = inf  # see `processors.schema.check_cost`


class PromptRequest(NamedTuple):
    """Everything that a replica needs in order to build a generation's prompts."""

    generation: GenerateRequest
    schema: ShownSchema | None = None
    schema_in_prompt: bool | Literal["auto"] = False
    tenant: Tenant = ANONYMOUS
    on_altered: OnAltered = "error"


class ReplicaRequest(NamedTuple):
    """The request that the ingress sends to a replica.

    Grammars are named by key. They are also in `inline_grammars` if the replica may lack them.
    """

    generation: GenerateRequest
    on_length: OnLength
    schema_in_prompt: bool | Literal["auto"]
    document_key: str | None
    calls_key: str | None
    inline_grammars: tuple[Compiled, ...] = ()
    confidence: bool = False
    mark_forced: bool = False
    adapter: str | None = None
    tenant: Tenant = ANONYMOUS
    on_altered: OnAltered = "error"
    choose: Choose = "greedy"

    @property
    def keys(self) -> list[str]:
        return [key for key in (self.document_key, self.calls_key) if key]
