"""The classes of token that guards, closing and jumps single out, found once a vocabulary."""

import re

from processors.tokens import bitmask
from processors.tokens.quotes import closing_quote
from processors.tokens.vocabulary import Vocabulary


def _is_whole_text(text: bytes) -> bool:
    return not re.search(rb'["\\]', text) and text.decode(errors="ignore").encode() == text


class TokenKinds:
    def __init__(self, vocabulary: Vocabulary) -> None:
        where, tokens = vocabulary.where, vocabulary.tokens
        self.quoting = where(lambda text: b'"' in text)
        # Those of them that end a string, unless an escape is open.
        self.closing = where(lambda text: closing_quote(b'"', text) is not None)
        # Tokens without a quote that can occur outside a string.
        self.structural = where(re.compile(rb"[\s,:\[\]{}\d.E+truefalsn-]+").fullmatch)
        # Whole characters that cannot end a string or start an escape.
        self.plain = where(_is_whole_text)
        self.hexadecimal = where(re.compile(rb"[\\u\da-fA-F/]{1,6}").fullmatch)
        self.single_bytes = where(lambda text: len(text) == 1)
        quoting = bitmask.tokens_in(self.quoting)
        # Tokens that hold a whole string, by that string.
        self.holding: dict[bytes, list[int]] = {}
        for token in quoting:
            for inner in tokens[token].split(b'"')[1:-1]:
                self.holding.setdefault(b'"' + inner + b'"', []).append(token)
        # Tokens that end a string with an escape that json.dumps would not write.
        self.escaping = [t for t in quoting if re.search(rb'\\[u/].*"', tokens[t], re.DOTALL)]
        # Tokens that end one item, or one key, and hold the whole of another.
        self.two_items = [t for t in quoting if re.search(rb'",\s*"[^"]*"', tokens[t])]
        self.two_keys = [t for t in quoting if re.search(rb'":.+,\s*"[^"]*"', tokens[t])]
        self.ends = bitmask.of_tokens(vocabulary.end_tokens, vocabulary.size)
