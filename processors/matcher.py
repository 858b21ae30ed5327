"""A grammar made ready for a vocabulary, and the matchers that follow its documents."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from processors.backends import llguidance_loader
from processors.backends.interface import Backend
from processors.backends.json_tables import JsonMachineBackend, JsonTables
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.budget.cut_points import CutPoint, places_in
from processors.budget.masker import BudgetMasker
from processors.budget.shortest_document import fewest_tokens
from processors.checkpoint import Restore
from processors.compile import object_grammar, schema_grammar
from processors.document.canonical_tokens import CanonicalTokenizationMask
from processors.document.endings import Ending
from processors.document.incremental_parser import IncrementalParser
from processors.document.json_parser import JsonParser
from processors.document.parse_state import IN_STRING, ParseState
from processors.document.semantic_masks import SemanticMasks
from processors.masking.cursor import Cursor, Parser
from processors.masking.table import P, StateTable
from processors.masking.token_mask import MaskPool, TokenMask
from processors.schema.grammar import Grammar
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.source.client_schema import ClientSchema, serialise
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary
from processors.verbatim.binding import Binding
from processors.verbatim.copier import Copier, Copy


class Constraint:
    """A grammar made ready for one vocabulary. All the rows that use it share its states."""

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary) -> None:
        self.grammar, self.vocabulary = grammar, vocabulary
        self.walker = IncrementalParser(grammar)
        self.guards = SemanticMasks(self.walker, vocabulary) if grammar.needs_guards else None
        self.usual_tokens = {
            lone_brackets: CanonicalTokenizationMask(self.walker, vocabulary, lone_brackets)
            for lone_brackets in (False, True)
        }
        self.copier: Copier | None = None
        self.new_backend = self._load_backend()
        # There is a table for each way to mask unusual tokens. None leaves that to the matcher.
        self._tables: dict[
            CanonicalTokenizationMask | None, tuple[StateTable[ParseState], JsonParser]
        ] = {
            usual: (StateTable(), JsonParser(self.walker, vocabulary, self.guards, usual))
            for usual in (None, *self.usual_tokens.values())
        }

    def _load_backend(self) -> Callable[[], Backend]:
        grammar, vocabulary = self.grammar, self.vocabulary
        if grammar.lark is None:
            return partial(JsonMachineBackend, vocabulary.table(JsonTables, grammar.whitespace))
        loaded = llguidance_loader.Loaded(grammar.lark, vocabulary.native, grammar.has_own_rules)
        return partial(LlguidanceBackend, loaded)

    @property
    def checked_after(self) -> tuple[str, ...]:
        """Pointers to the keywords that the masks do not enforce."""
        return self.grammar.checked_after

    @cached_property
    def shortest_ending(self) -> Ending:
        return fewest_tokens(self.walker, self.vocabulary)

    @cached_property
    def smallest_budget(self) -> int:
        return len(self.tokens_of(self.written(self.first_place, self.shortest_ending.text)))

    def start(self, budget: int | None = None, *, lone_brackets: bool = True) -> "Matcher":
        """With a `budget`, the document is steered to end within it, or BudgetError is raised.

        Turn `lone_brackets` off when a model is writing: see `CanonicalTokenizationMask`.
        """
        usual_tokens = self.usual_tokens[lone_brackets]
        if self.copier:
            assert budget is None, "an ending that fits a budget may not be in the request's text"
            return VerbatimMatcher(self, *self._tables[None], self.copier, usual_tokens)
        if budget is None:
            return JsonMatcher(self, *self._tables[usual_tokens])
        return BudgetMatcher(self, *self._tables[usual_tokens], budget)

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
        bound.walker = IncrementalParser(bound.grammar)
        bound.copier = Copier(binding, bound.walker, self.vocabulary)
        return bound

    def is_copying(self, position: ParseState) -> bool:
        """Whether the position is inside a string that may be an `x-verbatim` one."""
        verbatim = self.grammar.verbatim
        return position.mode is IN_STRING and any(s.node in verbatim for s in position.frame.slots)

    def may_split_a_number(self, position: ParseState, text: bytes) -> bool:
        """Whether ending a copy after `text` could leave out the rest of one of its numbers."""
        return text[-1:] in b"0123456789.,-" and self.is_copying(position)

    # Between the model's text and JSON. They differ only in `processors.notation`.

    @property
    def first_place(self) -> CutPoint:
        return CutPoint(self.walker.start, 0)

    def place_after(self, before: CutPoint, text: bytes) -> CutPoint | None:
        """None if `text` breaks a rule that the walker knows."""
        position = self.walker.walk(before.position, text)
        return position and CutPoint(position, before.size + len(text))

    def places_in(self, before: CutPoint, token: int) -> Iterator[tuple[int, CutPoint]]:
        """Where the document could be broken off, each with the token's bytes before it."""
        text = self.vocabulary.tokens[token]
        for size, position in places_in(self.walker, before.position, text):
            if not self.may_split_a_number(position, text):
                yield size, CutPoint(position, before.size + size)

    def written(self, place: CutPoint, json: bytes, to_the_end: bool = True) -> bytes:
        """What the model would write for `json`, which may be all the rest of the document."""
        return json

    def tokens_of(self, text: bytes) -> list[int]:
        """The fewest that we can find, for what is `written`."""
        return self.vocabulary.tokenize_briefly(text)

    def texts_of(self, tokens: list[int]) -> list[bytes]:
        """The JSON that each of a document's tokens adds."""
        return [self.vocabulary.tokens[token] for token in tokens]


class Matcher(Cursor[Any]):
    """Follows one document token by token."""

    def __init__(self, constraint: Constraint, table: StateTable[P], parser: Parser[P]) -> None:
        super().__init__(table, parser, constraint.new_backend, constraint.vocabulary)
        self.constraint = constraint

    @property
    def place(self) -> CutPoint:
        raise NotImplementedError

    @property
    def position(self) -> ParseState:
        return self.place.position

    @property
    def held(self) -> bytes:
        """The JSON that is not settled yet, and that ending the document here would add."""
        return b""

    @property
    def is_whole(self) -> bool:
        """Whether the document may end here."""
        return self.state.is_whole

    @property
    def is_over(self) -> bool:
        """Whether the document must end here."""
        return self.state.is_over

    def allowed(self) -> NDArray[np.bool_]:
        bits = self._vocabulary.table(MaskPool).bits_of(self.mask())
        return bitmask.unpack(bits, self._vocabulary.size)

    def fill(self, mask: Mask) -> None:
        """Like `allowed`, but packed into a row that the caller owns."""
        self.mask().write(mask)

    def forced(self) -> tuple[int, ...]:
        """The next tokens, as far as the masks are known to leave no choice."""
        return self.state.forced


class JsonMatcher(Matcher):
    @property
    def place(self) -> CutPoint:
        return CutPoint(self.state.position, self.size)


class VerbatimMatcher(JsonMatcher):
    """Narrows the shared masks to one request's text."""

    def __init__(
        self,
        constraint: Constraint,
        table: StateTable[ParseState],
        parser: JsonParser,
        copier: Copier,
        usual_tokens: CanonicalTokenizationMask,
    ) -> None:
        super().__init__(constraint, table, parser)
        self._copier, self._usual_tokens = copier, usual_tokens
        self._copy: Copy | None = None  # the `x-verbatim` string in progress

    def mask(self) -> TokenMask:
        shared, position = super().mask(), self.state.position
        if self.state.is_over:
            return shared
        mask = self._copier.narrowed(position, self._copy, shared)
        if not self._usual_tokens.applies_at(position):
            return mask
        pool = self._vocabulary.table(MaskPool)
        bits = pool.bits_of(mask)
        self._usual_tokens.apply(position, bits)
        return pool.intern(bits)

    def advance(self, token: int) -> None:
        before = self.state.position
        super().advance(token)
        self._copy = self._copier.after(self._copy, before, self.latest, self.state.position)

    def checkpoint(self) -> Restore:
        restore_cursor, copy_in_progress = super().checkpoint(), self._copy

        def restore() -> None:
            restore_cursor()
            self._copy = copy_in_progress

        return restore


class BudgetMatcher(JsonMatcher):
    """Narrows the shared masks so that the document ends within a budget."""

    def __init__(
        self, constraint: Constraint, table: StateTable[ParseState], parser: JsonParser, budget: int
    ) -> None:
        super().__init__(constraint, table, parser)
        walker, shortest = constraint.walker, constraint.shortest_ending
        self._closer = BudgetMasker(walker, constraint.vocabulary, budget, shortest)

    @property
    def closed_early(self) -> bool:
        return self._closer.narrowed

    def mask(self) -> TokenMask:
        if self.state.is_over:
            return super().mask()
        pool = self._vocabulary.table(MaskPool)
        bits = pool.bits_of(super().mask())
        self._closer.apply(bits)
        return pool.intern(bits)

    def forced(self) -> tuple[int, ...]:
        if not (self._closer.is_pressed or self.state.forced):
            return ()
        token = self.mask().only_token
        return () if token is None or token in self._vocabulary.end_tokens else (token,)

    def advance(self, token: int) -> None:
        if self._closer.is_pressed and not self._closer.narrowed:
            self.mask()  # so that a caller who never asks for masks learns of the narrowing
        super().advance(token)
        if self.latest:
            self._closer.advance(self.state.position, token)

    def checkpoint(self) -> Restore:
        restore_cursor, restore_closer = super().checkpoint(), self._closer.checkpoint()

        def restore() -> None:
            restore_cursor()
            restore_closer()

        return restore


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
    grammar = schema_grammar(ClientSchema(serialise(schema)), whitespace, extra_keys, key_order)
    return Constraint(grammar, vocabulary)


def compile_object(vocabulary: Vocabulary, *, whitespace: Whitespace = "spaced") -> Constraint:
    """Any JSON object."""
    return Constraint(object_grammar(whitespace), vocabulary)
