"""The events that a replica streams to the ingress, and the `Transcript` that collects them."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, NamedTuple

from deployments.protocol.errors import ApiError
from processors.errors import SchemaError


class GrammarCacheMiss(NamedTuple):
    """The replica lacks a grammar that was sent by key only, so the ingress must send it inline."""


class Started(NamedTuple):
    """The first event of a generation."""

    prompt_tokens: int
    budget: int
    schema_in_prompt: bool
    prompt_token_ids: tuple[list[int], ...] = ()  # for each prompt, under `return_token_ids`
    # A reply that is not streamed is sent in one batch. This is how long its first text waited.
    held_seconds: float = 0


class Logprob(NamedTuple):
    token: bytes
    logprob: float  # NaN for a prompt's first token, which follows nothing
    top: tuple["Logprob", ...] = ()
    id: int = -1


class Text(NamedTuple):
    choice: int
    text: str
    logprobs: tuple[Logprob, ...] = ()
    is_forced: bool = False  # It is set only under `mark_forced`.


class Reasoning(NamedTuple):
    choice: int
    text: str


class CallStart(NamedTuple):
    choice: int
    id: str
    name: str


class Arguments(NamedTuple):
    """The next piece of the arguments of the choice's latest tool call."""

    choice: int
    text: str


class TokenIds(NamedTuple):
    """The choice's new tokens, thinking and markers included. Sent under `return_token_ids`."""

    choice: int
    ids: list[int]


class FieldReport(NamedTuple):
    """The model's confidence in one value."""

    probability: float
    overruled: bool
    alternatives: list[tuple[Any, float]] | None


class Source(NamedTuple):
    """Where in the request an `x-verbatim` value was copied from. Offsets count code points."""

    message: int | None
    part: int
    start: int
    end: int


class FieldReports(NamedTuple):
    """What `json_report` says of a document's values, each named by its JSON pointer."""

    cut: list[str]
    filled: list[str]
    nulled: list[str]
    ratings: dict[str, FieldReport] | None  # None unless `confidence` is on
    sources: dict[str, Source] | None = None  # None unless the schema has `x-verbatim` values


class Alteration(NamedTuple):
    """A value that a schema's rule changed from the one that the model meant."""

    pointer: str
    keyword: str
    demand: str  # the rule, in words that complete "The value must"
    meant: str


class Decision(NamedTuple):
    """The answer to a `Question`."""

    probabilities: list[float]  # of its labels, with the prior removed
    label_mass: float  # the model's own probability of starting any label
    is_first_choice_a_label: bool


class Finish(NamedTuple):
    """The last event of a choice."""

    choice: int
    # "truncated" means that the budget ended inside a document, and "length" anywhere else.
    reason: Literal["stop", "length", "truncated"]
    tokens: int
    reasoning_tokens: int = 0
    forced_tokens: int = 0
    cached_tokens: int = 0
    closed_early: bool = False
    fields: FieldReports | None = None
    stop: str | int | None = None  # which of `stop` or `stop_token_ids` ended it
    altered: tuple[Alteration, ...] = ()  # Unless they are accepted, the first ends the choice.
    rewritten: tuple[str, ...] = ()  # the pointers of values that the model wrote a second time
    decision: Decision | None = None


class Tokenized(NamedTuple):
    """A prompt's tokens, exactly as the model would get them."""

    ids: list[int]
    names: list[str] | None  # the tokenizer's name for each token, if the client asked
    max_model_len: int


class ModelCard(NamedTuple):
    base: str | None  # the base model, if this is a LoRA adapter
    max_model_len: int | None  # None if the config has none and no replica has reported it


Delta = Text | Reasoning | CallStart | Arguments | TokenIds
Event = GrammarCacheMiss | Started | Delta | Finish | ApiError | SchemaError


@dataclass
class Call:
    id: str
    name: str
    parts: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.parts)


@dataclass
class Choice:
    """All that one choice has generated so far."""

    finish: Finish
    parts: list[str] = field(default_factory=list)
    reasoning_parts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    checked_after: tuple[str, ...] | None = None  # None if nothing in it was constrained
    check_weight: float = inf  # the estimated cost of its final check, per byte

    @property
    def text(self) -> str:
        return "".join(self.parts)

    @property
    def reasoning(self) -> str:
        return "".join(self.reasoning_parts)

    @property
    def was_cut(self) -> bool:
        return self.finish.reason != "stop"


class Transcript:
    """Collects a generation's events into its choices."""

    def __init__(self, choices: int, n: int = 1) -> None:
        """`choices` is the total, and `n` the number for each prompt."""
        self._size, self._n = choices, n
        self.event_count = 0
        self.left_out: list[str] = []  # the paths of what the model was not given, for the client
        self.add(Started(0, 0, False))

    def add(self, event: Event) -> None:
        self.event_count += 1
        match event:
            case Started():  # A retried request starts again, which clears the choices.
                self.started = event
                self.choices = [Choice(Finish(i, "truncated", 0)) for i in range(self._size)]
            case Text():
                self.choices[event.choice].parts.append(event.text)
                self.choices[event.choice].logprobs += event.logprobs
            case Reasoning():
                self.choices[event.choice].reasoning_parts.append(event.text)
            case CallStart():
                self.choices[event.choice].calls.append(Call(event.id, event.name))
            case Arguments():
                self.choices[event.choice].calls[-1].parts.append(event.text)
            case TokenIds():
                self.choices[event.choice].token_ids += event.ids
            case Finish():
                self.choices[event.choice].finish = event

    def total(self, count: Literal["tokens", "reasoning_tokens"]) -> int:
        return sum(getattr(choice.finish, count) for choice in self.choices)

    @property
    def cached_tokens(self) -> int:
        """Counts each prompt once, at the lowest figure among its choices.

        The other choices find more in the cache only because the first has just put it there.
        """
        counts = [choice.finish.cached_tokens for choice in self.choices]
        return sum(min(counts[at : at + self._n]) for at in range(0, len(counts), self._n))
