"""Follows one document token by token: its syntax, and then all that narrows it."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from processors.backends import llguidance_loader
from processors.backends.json_tables import JsonMachineBackend, JsonTables
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.checkpoint import Restore, checkpoint
from processors.closing.closer import Closer
from processors.closing.places import Place, places_in
from processors.closing.shortest import fewest_tokens
from processors.compile import object_grammar, schema_grammar
from processors.document.endings import Ending
from processors.document.guards import Guards
from processors.document.usual_tokens import UsualTokens
from processors.document.walker import Walker
from processors.errors import MatchError
from processors.schema.grammar import Grammar
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source import Source, serialise
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.binding import Binding
from processors.verbatim.copier import Copier, Copy


class Syntax(Protocol):
    @property
    def is_whole(self) -> bool: ...
    @property
    def is_over(self) -> bool: ...
    def checkpoint(self) -> Restore: ...
    def fill(self, mask: Mask) -> None: ...
    def forced(self) -> list[int]: ...
    def advance(self, token: int) -> None: ...


class Constraint:
    """A grammar made ready for one vocabulary. It is shared by all the rows that use it."""

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary) -> None:
        self.grammar, self.vocabulary = grammar, vocabulary
        self.walker = Walker(grammar)
        self.guards = Guards(self.walker, vocabulary) if grammar.needs_guards else None
        self.usual_tokens = {
            lone_brackets: UsualTokens(self.walker, vocabulary, lone_brackets)
            for lone_brackets in (False, True)
        }
        self.copier: Copier | None = None
        self.new_syntax = self._loaded_syntax()

    def _loaded_syntax(self) -> Callable[[], Syntax]:
        grammar, vocabulary = self.grammar, self.vocabulary
        if grammar.lark is None:
            return partial(JsonMachineBackend, vocabulary.table(JsonTables, grammar.whitespace))
        return partial(
            LlguidanceBackend,
            llguidance_loader.Loaded(grammar.lark, vocabulary.native, grammar.has_own_rules),
        )

    @property
    def checked_after(self) -> tuple[str, ...]:
        """Pointers to the keywords that the masks do not enforce."""
        return self.grammar.checked_after

    @cached_property
    def shortest_ending(self) -> Ending:
        return fewest_tokens(self.walker, self.vocabulary)

    @cached_property
    def smallest_budget(self) -> int:
        return len(self.tokens_of(self.written(self.start().place, self.shortest_ending.text)))

    def start(
        self, budget: int | None = None, *, lone_brackets: bool = True, track: bool = True
    ) -> "Matcher":
        """With a `budget`, the document is steered to end within it, or BudgetError is raised.

        Turn `lone_brackets` off when a model is writing: see `processors.document.usual_tokens`.
        `track` has no effect, for a matcher always knows its position.
        """
        return Matcher(self, budget, lone_brackets)

    def copying(self, binding: Binding) -> "Constraint":
        """For one request, whose text the `x-verbatim` strings are held to. It takes no budget."""
        if binding.grammar:
            bound = type(self)(binding.grammar, self.vocabulary)
        else:
            bound = copy(self)
            for name in vars(self):
                if isinstance(getattr(type(self), name, None), cached_property):
                    delattr(bound, name)
        bound.grammar = replace(bound.grammar, fillers=binding.fillers)
        bound.walker = Walker(bound.grammar)
        bound.copier = Copier(binding, bound.walker, self.vocabulary)
        return bound

    # Between the model's text and JSON. They differ only in `processors.notation`.

    def place_after(self, before: Place, text: bytes) -> Place | None:
        """None if `text` breaks a rule that the walker knows."""
        position = self.walker.walk(before.position, text)
        return position and Place(position, before.size + len(text))

    def places_in(self, before: Place, token: int) -> Iterator[tuple[int, Place]]:
        """Where the document could be broken off, each with the token's bytes before it."""
        for size, position in places_in(
            self.walker, before.position, self.vocabulary.tokens[token]
        ):
            yield size, Place(position, before.size + size)

    def written(self, place: Place, json: bytes, to_the_end: bool = True) -> bytes:
        """What the model would write for `json`, which may be all the rest of the document."""
        return json

    def tokens_of(self, text: bytes) -> list[int]:
        """The fewest that we can find, for what is `written`."""
        return self.vocabulary.tokenize_briefly(text)

    def texts_of(self, tokens: list[int]) -> list[bytes]:
        """The JSON that each of a document's tokens adds."""
        return [self.vocabulary.tokens[token] for token in tokens]


class Matcher:
    def __init__(self, constraint: Constraint, budget: int | None, lone_brackets: bool) -> None:
        self.constraint, self._vocabulary = constraint, constraint.vocabulary
        self._syntax = constraint.new_syntax()
        self._walker, self._guards = constraint.walker, constraint.guards
        self._usual_tokens, self._copier = constraint.usual_tokens[lone_brackets], constraint.copier
        self._closer = None
        if budget is not None:
            shortest = constraint.shortest_ending
            self._closer = Closer(self._walker, self._vocabulary, budget, shortest)
        self._ended = False
        self._copy: Copy | None = None  # the `x-verbatim` string in progress
        self.position = self._walker.start
        self.latest = b""  # the JSON that the last token has settled
        self._size = 0

    @property
    def place(self) -> Place:
        return Place(self.position, self._size)

    @property
    def is_whole(self) -> bool:
        """Whether the document may end here."""
        return self._syntax.is_whole and bool(self._walker.settle(self.position))

    @property
    def is_over(self) -> bool:
        """Whether the document must end here."""
        return self._ended or self._syntax.is_over

    @property
    def closed_early(self) -> bool:
        return self._closer is not None and self._closer.narrowed

    def allowed(self) -> NDArray[np.bool_]:
        return bitmask.unpack(self._mask(), self._vocabulary.size)

    def asker(self) -> Callable[[int], bool]:
        """Says whether a token is allowed, until the next `advance`. The mask is made if asked."""
        mask = cache(self._mask)
        return lambda token: bitmask.has(mask(), token)

    def fill(self, mask: Mask) -> None:
        """Like `allowed`, but packed into a row that the caller owns."""
        if self._ended:
            mask[:] = 0
            bitmask.allow(mask, self._vocabulary.end_tokens)
            return
        self._syntax.fill(mask)
        if self._guards:
            self._guards.apply(self.position, mask)
        if self._copier:
            self._copier.apply(self.position, self._copy, mask)
        self._usual_tokens.apply(self.position, mask)
        if self._closer:
            self._closer.apply(mask)

    def forced(self) -> list[int]:
        """The next tokens, as far as the masks are known to leave no choice."""
        if self._closer is None and not (self._guards and self._guards.is_too_deep(self.position)):
            return self._syntax.forced()
        if self._closer and not self._closer.is_pressed and not self._syntax.forced():
            return []
        mask = self._mask()
        only = bitmask.tokens_in(mask) if bitmask.count(mask) == 1 else []
        return [token for token in only if token not in self._vocabulary.end_tokens]

    def advance(self, token: int) -> None:
        """Raises MatchError for a token that cannot come next."""
        vocabulary = self._vocabulary
        text = vocabulary.tokens[token] if 0 <= token < vocabulary.size else b""
        if self._closer and self._closer.is_pressed and not self._closer.narrowed:
            self._mask()  # so that a follower that never asks for masks learns of the narrowing
        if not text or self._ended:
            if token not in vocabulary.end_tokens or not self.is_whole:
                raise MatchError(f"token {token} is not text, and the document cannot end here")
            self._ended, self.latest = True, b""
            return
        self._syntax.advance(token)
        position = self._walker.walk(self.position, text)
        if position is None:
            raise MatchError(f"token {token} breaks a rule on keys, items or multiples")
        if self._copier:
            self._copy = self._copier.after(self._copy, self.position, text, position)
        if self._closer:
            self._closer.advance(position, token)
        self.position, self.latest = position, text
        self._size += len(text)

    def flush(self) -> bytes:
        """The JSON that was not settled, now that no more tokens will come."""
        return b""

    def checkpoint(self) -> Restore:
        closing = [self._closer.checkpoint()] if self._closer else []
        return checkpoint(self, self._syntax.checkpoint(), *closing)

    def _mask(self) -> Mask:
        mask = np.empty(self._vocabulary.words, np.uint32)
        self.fill(mask)
        return mask


def compile_schema(
    schema: Any,
    vocabulary: Vocabulary,
    *,
    extra_keys: bool = False,
    whitespace: Whitespace = "spaced",
    key_order: KeyOrder = "auto",
) -> Constraint:
    """Raises SchemaError. It runs in this process: the server calls the same steps in a sandbox."""
    if key_order not in get_args(KeyOrder):
        raise ValueError(f"key_order must be one of {get_args(KeyOrder)}, not {key_order!r}")
    grammar = schema_grammar(Source(serialise(schema)), whitespace, extra_keys, key_order)
    return Constraint(grammar, vocabulary)


def compile_object(vocabulary: Vocabulary, *, whitespace: Whitespace = "spaced") -> Constraint:
    """Any JSON object."""
    return Constraint(object_grammar(whitespace), vocabulary)
