"""The part of a constraint that its matchers depend on: the grammar, its parser and its backend.

`processors.constraint.Constraint` adds the tables of states, and starts the matchers.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

from processors.backends import llguidance_loader
from processors.backends.interface import Backend
from processors.backends.json_tables import JsonMachineBackend, JsonTables
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.document.cut_points import CutPoint, cut_points_in_token
from processors.document.endings import Ending
from processors.document.incremental_parser import IncrementalParser
from processors.document.parse_state import IN_STRING, ParseState
from processors.document.shortest_document import find_shortest_document
from processors.schema.grammar import Grammar
from processors.tokens.vocabulary import Vocabulary


class BaseConstraint:
    """A grammar that is loaded for one vocabulary, and that can read and write its documents."""

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary) -> None:
        self.grammar, self.vocabulary = grammar, vocabulary
        self.parser = IncrementalParser(grammar)
        self.new_backend = self._load_backend()

    def _load_backend(self) -> Callable[[], Backend]:
        """Loads the grammar, and returns a function that makes a backend for one document."""
        grammar, vocabulary = self.grammar, self.vocabulary
        if grammar.lark is None:
            return partial(JsonMachineBackend, vocabulary.cached(JsonTables, grammar.whitespace))
        loaded = llguidance_loader.LlguidanceGrammar(
            grammar.lark, vocabulary.ll_tokenizer, grammar.has_own_rules
        )
        return partial(LlguidanceBackend, loaded)

    @property
    def checked_after(self) -> tuple[str, ...]:
        """Pointers to the keywords that the masks do not enforce, and only the final check does."""
        return self.grammar.checked_after

    @cached_property
    def shortest_ending(self) -> Ending:
        """The whole document with the fewest tokens that we can find."""
        return find_shortest_document(self.parser, self.vocabulary)

    @cached_property
    def smallest_budget(self) -> int:
        """The number of tokens that the shortest document takes."""
        text = self.to_model_text(self.first_point, self.shortest_ending.text)
        return len(self.tokens_of(text))

    def is_in_verbatim_string(self, position: ParseState) -> bool:
        """Whether the position is inside a string that may be an `x-verbatim` one."""
        verbatim = self.grammar.verbatim
        return position.mode is IN_STRING and any(
            slot.node in verbatim for slot in position.frame.slots
        )

    def may_split_a_number(self, position: ParseState, text: bytes) -> bool:
        """Whether ending an `x-verbatim` string after `text` could cut a number in it short."""
        return text[-1:] in b"0123456789.,-" and self.is_in_verbatim_string(position)

    # The methods below convert between the model's text and JSON. Here the two are the same.
    # `processors.notation` overrides them for tool calls in a model's own syntax.

    @property
    def first_point(self) -> CutPoint:
        """The point before the document's first byte."""
        return CutPoint(self.parser.start, 0)

    def point_after(self, before: CutPoint, text: bytes) -> CutPoint | None:
        """The point that the model's `text` leads to, or None if the parser refuses that text."""
        position = self.parser.parse(before.position, text)
        if position is None:
            return None
        return CutPoint(position, before.size + len(text))

    def cut_points_in(self, before: CutPoint, token: int) -> Iterator[tuple[int, CutPoint]]:
        """Yields the points in `token` at which the document could be cut.

        Each point comes with the number of the token's bytes that precede it.
        """
        text = self.vocabulary.tokens[token]
        for offset, position in cut_points_in_token(self.parser, before.position, text):
            if not self.may_split_a_number(position, text):
                yield offset, CutPoint(position, before.size + offset)

    def to_model_text(self, point: CutPoint, json: bytes, to_the_end: bool = True) -> bytes:
        """The text that the model would write at `point` in order to add `json`.

        `to_the_end` says that `json` is all the rest of the document.
        """
        return json

    def spellings_of(self, scalars: list[bytes]) -> Iterator[list[bytes]]:
        """Yields the model's texts for these JSON scalars, once for each way that it writes them.

        A string's text stops before whatever closes it, unless it is empty.
        """
        is_json = self.grammar.is_json
        yield [s.removesuffix(b'"') if is_json and s != b'""' else s for s in scalars]

    def tokens_of(self, text: bytes) -> list[int]:
        """Tokenizes a result of `to_model_text` into as few tokens as we can."""
        return self.vocabulary.tokenize_shortest(text)

    def texts_of(self, tokens: list[int]) -> list[bytes]:
        """The JSON that each of a document's tokens adds."""
        return [self.vocabulary.tokens[token] for token in tokens]
