"""Handles marks that differ only in their typography, such as a straight and a curly apostrophe.

A model often writes the plain mark where the request's text has another. `x-verbatim` masks that
token, and the model's second choice may be to end the string. So we write the text's own mark.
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
_GROUP_OF = {
    mark.encode(): [each.encode() for each in group] for group in _GROUPS for mark in group
}
_MARK = re.compile(b"|".join(map(re.escape, _GROUP_OF)))


def with_plain_marks(text: bytes) -> bytes:
    return _MARK.sub(lambda mark: _GROUP_OF[mark[0]][0], text)


def respell_masked_mark(matcher: Matcher, sampled: SampledToken) -> list[int]:
    """Returns tokens to replace `sampled`: the masked first choice, with a mark that is allowed.

    The list is empty if no other mark helps, or if the sampled token already starts that text.
    """
    effect, vocabulary = sampled.mask_effect, matcher.constraint.vocabulary
    if not (effect and effect.is_first_choice_masked):
        return []
    wanted = vocabulary.tokens[effect.first_choice]
    if not matcher.constraint.is_in_verbatim_string(matcher.position) or not is_whole_utf8(wanted):
        return []
    for mark in _MARK.finditer(wanted):
        for other_mark in _GROUP_OF[mark[0]]:
            text = wanted[: mark.start()] + other_mark + wanted[mark.end() :]
            if text != wanted and _allows_all(matcher, tokens := vocabulary.tokenize(text)):
                return [] if text.startswith(vocabulary.tokens[sampled.token]) else tokens
    return []


def is_whole_utf8(text: bytes) -> bool:
    """Whether `text` neither starts nor ends in the middle of a character."""
    return text.decode(errors="ignore").encode() == text


def _allows_all(matcher: Matcher, tokens: list[int]) -> bool:
    restore = matcher.checkpoint()
    try:
        for token in tokens:
            if not matcher.mask().allows(token):
                return False
            matcher.advance(token)
        return True
    finally:
        restore()
