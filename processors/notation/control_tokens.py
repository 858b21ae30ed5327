"""Encodes control tokens as bytes, so that text and control tokens can be read as one byte string.

Control token 42 is `\\xff42\\xfe`. Neither `\\xff` nor `\\xfe` occurs in UTF-8, so a string that
spells a control token's name is never mistaken for the token.
"""

import re

from processors.tokens.vocabulary import Vocabulary

CONTROL_START_BYTE = 0xFF
_ENCODED_CONTROL_TOKEN = re.compile(rb"\xff(\d+)\xfe")


def encode_control_token(token: int) -> bytes:
    return b"\xff%d\xfe" % token


def token_bytes(vocabulary: Vocabulary, token: int) -> bytes:
    """Returns the token's text, or its encoding if it is a control token."""
    return vocabulary.tokens[token] or encode_control_token(token)


def tokens_of(vocabulary: Vocabulary, text: bytes, briefly: bool = False) -> list[int]:
    """Tokenizes text that may hold encoded control tokens.

    With `briefly`, a shorter tokenization is preferred to the tokenizer's canonical one.
    """
    tokenize = vocabulary.tokenize_shortest if briefly else vocabulary.tokenize
    tokens: list[int] = []
    for index, piece in enumerate(_ENCODED_CONTROL_TOKEN.split(text)):
        is_control_token = index % 2 == 1  # `split` alternates text and the captured ids.
        tokens += [int(piece)] if is_control_token else tokenize(piece)
    return tokens


def prefix_tokens(vocabulary: Vocabulary, text: bytes) -> list[int]:
    """Returns each token that is a prefix of `text`, which may hold encoded control tokens."""
    control = _ENCODED_CONTROL_TOKEN.match(text)
    return [int(control[1])] if control else vocabulary.prefixes(text)
