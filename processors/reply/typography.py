"""Marks that differ only in their typography, such as a straight and a curly apostrophe.

A model often writes the plain one where the request's text has another. `x-verbatim` masks it, and
the model's second choice may be to end the string. So the text's own mark is written for it.
"""

import re

from processors.matcher import Matcher
from processors.reply.tokens import SampledToken

# Each group starts with its plain mark, as a JSON string spells it.
_GROUPS = (
    ("'", *"\u2019\u2018\u02bc\u2032\u00b4`"),
    ('\\"', *"\u201c\u201d\u201e\u2033\u00ab\u00bb"),
    ("-", *"\u2010\u2011\u2012\u2013\u2014\u2212"),
    (" ", *"\u00a0\u2009\u202f"),
    ("...", "\u2026"),
)
_ALIKE = {mark.encode(): [each.encode() for each in group] for group in _GROUPS for mark in group}
_MARK = re.compile(b"|".join(map(re.escape, _ALIKE)))


def with_plain_marks(text: bytes) -> bytes:
    return _MARK.sub(lambda mark: _ALIKE[mark[0]][0], text)


def respelled(matcher: Matcher, step: SampledToken) -> list[int]:
    """Tokens to take the place of `step`: its masked first choice, with a mark that is allowed.

    There are none if no other mark helps, or if the sampled token already starts that text.
    """
    effect, vocabulary = step.mask_effect, matcher.constraint.vocabulary
    if not (effect and effect.is_first_choice_masked):
        return []
    wish = vocabulary.tokens[effect.first_choice]
    if not matcher.constraint.is_copying(matcher.position) or not _is_text(wish):
        return []
    for mark in _MARK.finditer(wish):
        for other in _ALIKE[mark[0]]:
            text = wish[: mark.start()] + other + wish[mark.end() :]
            if text != wish and _allows(matcher, tokens := vocabulary.tokenize(text)):
                return [] if text.startswith(vocabulary.tokens[step.token]) else tokens
    return []


def _is_text(token: bytes) -> bool:
    return token.decode(errors="ignore").encode() == token


def _allows(matcher: Matcher, tokens: list[int]) -> bool:
    restore = matcher.checkpoint()
    try:
        for token in tokens:
            if not matcher.mask().allows(token):
                return False
            matcher.advance(token)
        return True
    finally:
        restore()
