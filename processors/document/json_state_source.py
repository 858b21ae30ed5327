"""The state source for JSON and plain text: the incremental parser, and what narrows a mask."""

import re

from processors.document.canonical_tokens import CanonicalTokenizationMask
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import IN_FREE_STRING
from processors.document.parse_state import IN_STRING, ParseState
from processors.document.semantic_masks import SemanticMasks
from processors.errors import MatchError
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import is_valid_utf8
from processors.tokens.quotes import SPACE
from processors.tokens.vocabulary import Vocabulary

_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f\x7f]')


class JsonStateSource:
    """Implements `StateSource` in `processors.masking.cursor`, which describes each method."""

    def __init__(
        self,
        parser: IncrementalParser,
        vocabulary: Vocabulary,
        guards: SemanticMasks | None,
        canonical_mask: CanonicalTokenizationMask | None,
    ) -> None:
        self._parser, self._texts = parser, vocabulary.tokens
        self._guards, self._canonical_mask = guards, canonical_mask
        self._has_flexible_whitespace = parser.grammar.whitespace == "flexible"
        self._string_self_loops = vocabulary.cached(_string_content_flags)
        self.narrows_forced_tokens = guards is not None

    def start(self) -> ParseState:
        return self._parser.start

    def advance(self, position: ParseState, token: int) -> tuple[ParseState, bytes]:
        text = self._texts[token]
        if not text:
            raise MatchError(f"token {token} is not text")
        following = self._parser.parse(position, text)
        if following is None:
            raise MatchError(f"token {token} breaks a rule on keys, items or multiples")
        return following, text

    def finish(self, position: ParseState) -> tuple[ParseState, bytes]:
        return position, b""

    def may_end(self, position: ParseState) -> bool:
        return self._parser.finish_scalar(position) is not None

    def narrow(self, position: ParseState, mask: Mask) -> None:
        if self._guards:
            self._guards.apply(position, mask)
        if self._canonical_mask:
            self._canonical_mask.apply(position, mask)

    def replaces_mask(self, position: ParseState) -> bool:
        return self._guards is not None and self._guards.is_too_deep(position)

    def determines_backend(self, position: ParseState, token: int) -> bool:
        may_be_in_gap = self._has_flexible_whitespace and not position.in_string
        if may_be_in_gap and self._texts[token][-1] <= SPACE:
            return False  # The backend counts a run of whitespace, and the parser does not.
        return self._parser.mirrors_grammar(position)

    def self_loops(self, position: ParseState) -> bytes:
        return self._string_self_loops if is_in_free_string(position) else b""

    def text_bytes(self, position: ParseState) -> int:
        return len(position.text)


def is_in_free_string(position: ParseState) -> bool:
    """Whether the position is in a string where more characters would leave it unchanged."""
    is_between_characters = position.mode is IN_STRING and not position.pending
    return is_between_characters and not position.text and position.derivatives == (IN_FREE_STRING,)


def string_content(vocabulary: Vocabulary) -> Mask:
    """The tokens that are whole characters, none of which needs an escape in a JSON string."""
    return vocabulary.where(lambda text: not _NEEDS_ESCAPE.search(text) and is_valid_utf8(text))


def _string_content_flags(vocabulary: Vocabulary) -> bytes:
    return bitmask.unpack(vocabulary.cached(string_content), vocabulary.size).tobytes()
