"""The table of states' parser for JSON and for plain text: the walker, and what narrows a mask."""

import re

from processors.document.canonical_tokens import CanonicalTokenizationMask
from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import IN_FREE_STRING
from processors.document.parse_state import IN_STRING, ParseState
from processors.document.semantic_masks import SemanticMasks
from processors.errors import MatchError
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.quotes import SPACE
from processors.tokens.vocabulary import Vocabulary

_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f\x7f]')


class JsonParser:
    """It implements `processors.masking.cursor.Parser`, where each method is described."""

    def __init__(
        self,
        walker: IncrementalParser,
        vocabulary: Vocabulary,
        guards: SemanticMasks | None,
        usual_tokens: CanonicalTokenizationMask | None,
    ) -> None:
        self._walker, self._texts = walker, vocabulary.tokens
        self._guards, self._usual_tokens = guards, usual_tokens
        self._has_gaps = walker.grammar.whitespace == "flexible"
        self._string_loops = vocabulary.table(string_content_flags)
        self.narrows_forced_tokens = guards is not None

    def start(self) -> ParseState:
        return self._walker.start

    def advance(self, position: ParseState, token: int) -> tuple[ParseState, bytes]:
        text = self._texts[token]
        if not text:
            raise MatchError(f"token {token} is not text")
        following = self._walker.walk(position, text)
        if following is None:
            raise MatchError(f"token {token} breaks a rule on keys, items or multiples")
        return following, text

    def finish(self, position: ParseState) -> tuple[ParseState, bytes]:
        return position, b""

    def may_end(self, position: ParseState) -> bool:
        return self._walker.settle(position) is not None

    def narrow(self, position: ParseState, mask: Mask) -> None:
        if self._guards:
            self._guards.apply(position, mask)
        if self._usual_tokens:
            self._usual_tokens.apply(position, mask)

    def replaces_mask(self, position: ParseState) -> bool:
        return self._guards is not None and self._guards.is_too_deep(position)

    def determines_backend(self, position: ParseState, token: int) -> bool:
        if self._has_gaps and not position.in_string and self._texts[token][-1] <= SPACE:
            return False  # the backend counts a gap's whitespace, and the walker does not
        return self._walker.mirrors_grammar(position)

    def self_loops(self, position: ParseState) -> bytes:
        return self._string_loops if is_in_free_string(position) else b""

    def text_bytes(self, position: ParseState) -> int:
        return len(position.text)


def is_in_free_string(position: ParseState) -> bool:
    """Whether more characters would leave the position as it is."""
    is_between_characters = position.mode is IN_STRING and not position.pending
    return is_between_characters and not position.text and position.rests == (IN_FREE_STRING,)


def string_content(vocabulary: Vocabulary) -> Mask:
    """The tokens of whole characters that stand for themselves in a JSON string."""
    return vocabulary.where(
        lambda text: (
            not _NEEDS_ESCAPE.search(text) and text.decode(errors="ignore").encode() == text
        )
    )


def string_content_flags(vocabulary: Vocabulary) -> bytes:
    return bitmask.unpack(vocabulary.table(string_content), vocabulary.size).tobytes()
