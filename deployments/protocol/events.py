"""What a replica sends back, and the transcript that adds it up."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, NamedTuple

from deployments.protocol.errors import ApiError
from processors.errors import SchemaError


class GrammarCacheMiss(NamedTuple):
    """The replica lacks a grammar that was not enclosed."""


class Started(NamedTuple):
    prompt_tokens: int
    budget: int
    schema_in_prompt: bool
    prompt_token_ids: tuple[list[int], ...] = ()  # of each prompt, only under `return_token_ids`
    held_seconds: float = 0  # for which the first text waited for the rest, if it is no stream


class Logprob(NamedTuple):
    token: bytes
    logprob: float
    top: tuple["Logprob", ...] = ()
    id: int = -1


class Text(NamedTuple):
    choice: int
    text: str
    logprobs: tuple[Logprob, ...] = ()
    is_forced: bool = False  # only under `mark_forced`


class Reasoning(NamedTuple):
    choice: int
    text: str


class CallStart(NamedTuple):
    choice: int
    id: str
    name: str


class Arguments(NamedTuple):
    """More of the choice's latest call."""

    choice: int
    text: str


class TokenIds(NamedTuple):
    """Under `return_token_ids`: the choice's latest tokens, thinking and markers included."""

    choice: int
    ids: list[int]


class FieldReport(NamedTuple):
    probability: float
    overruled: bool
    alternatives: list[tuple[Any, float]] | None


class FieldReports(NamedTuple):
    """By pointer."""

    cut: list[str]
    filled: list[str]
    nulled: list[str]
    ratings: dict[str, FieldReport] | None  # None unless `confidence` is on


class Alteration(NamedTuple):
    """A value that a rule made another than the model meant."""

    pointer: str
    keyword: str
    demand: str  # of the rule. It completes "The value must"
    meant: str


class Finish(NamedTuple):
    choice: int
    reason: Literal["stop", "length", "truncated"]  # the last: the budget ended inside a document
    tokens: int
    reasoning_tokens: int = 0
    forced_tokens: int = 0
    cached_tokens: int = 0
    closed_early: bool = False
    fields: FieldReports | None = None
    stop: str | int | None = None  # which of `stop` or `stop_token_ids` ended it
    altered: tuple[Alteration, ...] = ()  # unless they are accepted, the choice ends at the first
    rewritten: tuple[str, ...] = ()  # pointers


class Tokenized(NamedTuple):
    """A prompt, as the model would be given it."""

    ids: list[int]
    names: list[str] | None  # the tokenizer's, if they were asked for
    max_model_len: int


class ModelCard(NamedTuple):
    base: str | None  # of an adapter
    max_model_len: int | None  # None if the config is silent and no replica has said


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
    finish: Finish
    parts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    checked_after: tuple[str, ...] | None = None  # None: nothing in it was constrained
    check_weight: float = inf  # of the grammar that it was held to

    @property
    def text(self) -> str:
        return "".join(self.parts)

    @property
    def reasoning(self) -> str:
        return "".join(self.thoughts)

    @property
    def was_cut(self) -> bool:
        return self.finish.reason != "stop"


class Transcript:
    def __init__(self, choices: int, n: int = 1) -> None:
        """Each prompt has `n` of the choices."""
        self._size, self._n = choices, n
        self.events = 0  # how many have been added
        self.add(Started(0, 0, False))

    def add(self, event: Event) -> None:
        self.events += 1
        match event:
            case Started():  # again, if the request is retried
                self.started = event
                self.choices = [Choice(Finish(i, "truncated", 0)) for i in range(self._size)]
            case Text():
                self.choices[event.choice].parts.append(event.text)
                self.choices[event.choice].logprobs += event.logprobs
            case Reasoning():
                self.choices[event.choice].thoughts.append(event.text)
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
        """A prompt counts once, by its choice that found the least: the others reuse its work."""
        counts = [choice.finish.cached_tokens for choice in self.choices]
        return sum(min(counts[at : at + self._n]) for at in range(0, len(counts), self._n))
