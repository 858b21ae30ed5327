"""The `Constraint` for an extended grammar, whose reply may hold any of the model's tokens."""

from collections.abc import Callable
from functools import partial

from processors.backends.interface import Backend
from processors.compile import ExtendedGrammar
from processors.constraint import Constraint
from processors.document.cut_points import CutPoint
from processors.document.incremental_parser import IncrementalParser
from processors.document.json_state_source import JsonStateSource
from processors.document.parse_state import ParseState
from processors.grammars.extended_backend import ExtendedBackend, LoadedExtended
from processors.masking.table import StateTable
from processors.matcher import JsonMatcher, Matcher
from processors.notation.matcher import constraint_for
from processors.schema.grammar import Grammar
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary


def load_constraint(grammar: Grammar, vocabulary: Vocabulary) -> Constraint:
    """Builds the constraint for any grammar that the ingress compiles. Raises SchemaError."""
    if not isinstance(grammar, ExtendedGrammar):
        return constraint_for(grammar, vocabulary)
    constraint = ExtendedConstraint(grammar, vocabulary)
    constraint.start()  # This builds the first state now, and not later while a batch waits.
    return constraint


class ExtendedConstraint(Constraint):
    """Only llguidance follows the reply. Our parser stays at its start, as it reads only UTF-8."""

    grammar: ExtendedGrammar

    def __init__(self, grammar: ExtendedGrammar, vocabulary: Vocabulary) -> None:
        """Raises SchemaError if the grammar names a token that the model does not have."""
        super().__init__(grammar, vocabulary)
        self._table: StateTable[ParseState] = StateTable()
        names_tokens = bool(grammar.source.token_positions)
        self._state_source = _UnparsedText(self.parser, vocabulary, names_tokens)

    def _load_backend(self) -> Callable[[], Backend]:
        source, vocabulary = self.grammar.source, self.vocabulary
        loaded = LoadedExtended(source, vocabulary)
        return partial(ExtendedBackend, loaded, vocabulary.end_tokens, bool(source.token_positions))

    def start(self, budget: int | None = None, *, lone_brackets: bool = True) -> Matcher:
        assert budget is None, "a reply to a client's grammar is never closed"
        return JsonMatcher(self, self._table, self._state_source)

    def point_after(self, before: CutPoint, text: bytes) -> CutPoint:
        return CutPoint(before.position, before.size + len(text))

    def texts_of(self, tokens: list[int]) -> list[bytes]:
        vocabulary = self.vocabulary
        return [b"" if each in vocabulary.end_tokens else vocabulary.text(each) for each in tokens]


class _UnparsedText(JsonStateSource):
    """Supplies the table of states. A control token adds its name to the reply."""

    def __init__(
        self, parser: IncrementalParser, vocabulary: Vocabulary, names_tokens: bool
    ) -> None:
        super().__init__(parser, vocabulary, None, None)
        self._text_of = vocabulary.text
        self._usable_tokens = vocabulary.cached(_usable_tokens, names_tokens)

    def advance(self, position: ParseState, token: int) -> tuple[ParseState, bytes]:
        return position, self._text_of(token)

    def narrow(self, position: ParseState, mask: Mask) -> None:
        mask &= self._usable_tokens


def _usable_tokens(vocabulary: Vocabulary, with_control_tokens: bool) -> Mask:
    """Leaves out padding, and control tokens unless wanted. llguidance's `~"a"` matches both."""
    tokens = vocabulary.where(bool)
    bitmask.allow(tokens, vocabulary.end_tokens)
    if with_control_tokens:
        bitmask.allow(tokens, vocabulary.controls)
    return tokens
