"""Rates how sure the model was of each value, and whether the masks overruled it.

A value's probability is the product over its tokens, including the one that ends it. At each token,
all the candidates that would have written the same count together: `",` and `"}` both say that a
string is over.

Another value of an enum is credited with a candidate only if that candidate can mean no other
value. A value that the schema leaves no choice about has no rating, for the model was never asked.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from heapq import nlargest
from itertools import accumulate
from math import exp
from typing import NamedTuple

from processors.base_constraint import BaseConstraint
from processors.document.canonical_tokens import is_fragment
from processors.document.languages import in_one_spelling, member, min_scalar_cardinality
from processors.document.outline import Value, outline
from processors.document.parse_state import AFTER_VALUE, ParseState
from processors.notation.control_tokens import token_bytes
from processors.regex.terms import Words
from processors.reply.tokens import SampledToken, TokenLogprobs
from processors.reply.value_suffix import ValueSuffix, suffix_at
from processors.schema.graph.lark_builder import Embedded

MAX_ALTERNATIVES = 10


class Rating(NamedTuple):
    probability: float
    overruled: bool  # The model's first choice was masked, and it meant another value.
    # The other values of an enum, as the document would spell them, with their probabilities.
    alternatives: tuple[tuple[str, float], ...] | None = None


class _ValueRater:
    """Builds up one value's rating, token by token."""

    def __init__(
        self, value: Value, document: bytes, enum_values: list[bytes], is_json: bool
    ) -> None:
        self.value, self._document, self._is_json = value, document, is_json
        self.has_logprobs = False
        written = document[value.start : value.end]
        self._is_enum = bool(enum_values)
        self._other_values = [each for each in enum_values if each != written]
        self._probability, self._is_overruled = 1.0, False
        self._other_probabilities: defaultdict[bytes, float] = defaultdict(float)

    def add(self, sampled: SampledToken, offset: int, token_texts: list[bytes]) -> None:
        """Counts the token that starts at `offset` in the document."""
        logprobs = sampled.logprobs
        if sampled.split_logprob is not None:
            logprobs = TokenLogprobs(sampled.split_logprob, top=())
        if logprobs is None:
            return
        self.has_logprobs = True
        value = self.value
        suffix = suffix_at(self._document, value.start, value.end, offset, is_json=self._is_json)
        other_suffixes = cache(partial(self._other_suffixes, offset))
        agreeing_probability = exp(logprobs.chosen)
        for rank, (token, logprob) in enumerate(logprobs.top):
            if token == sampled.token:
                continue
            text, is_masked = token_texts[token], token in logprobs.masked
            # An allowed token must agree exactly, since it could have led to another value.
            if self._means(text, suffix, is_masked) and (is_masked or suffix.is_spelled_by(text)):
                agreeing_probability += exp(logprob)
                continue
            if rank == 0 and is_masked:
                self._is_overruled = True
            meant = [each for each, rest in other_suffixes() if self._means(text, rest, is_masked)]
            if len(meant) == 1:
                self._other_probabilities[meant[0]] += self._probability * exp(logprob)
        self._probability *= min(agreeing_probability, 1)

    def rating(self) -> Rating:
        ranked = nlargest(
            MAX_ALTERNATIVES, self._other_probabilities.items(), key=lambda item: item[1]
        )
        alternatives = tuple((text.decode(), probability) for text, probability in ranked)
        return Rating(self._probability, self._is_overruled, alternatives or None)

    def _means(self, token: bytes, suffix: ValueSuffix, is_masked: bool) -> bool:
        # In an enum, a masked `A` starts some other word. It is no evidence for `Australia`.
        may_start_another_word = is_masked and self._is_enum and token[-1:].isalpha()
        if may_start_another_word and is_fragment(token, suffix.content):
            return False
        return suffix.is_spelled_by(token) or suffix.is_meant_by(token)

    def _other_suffixes(self, offset: int) -> list[tuple[bytes, ValueSuffix]]:
        """The other enum values that the text up to `offset` could become, with their suffixes."""
        start = min(self.value.start, offset)
        lead = self._document[start : self.value.start]
        written_so_far = self._document[self.value.start : offset]
        suffixes = []
        for other in self._other_values:
            if other.startswith(written_so_far):
                text = lead + other
                suffix = suffix_at(
                    text, len(lead), len(text), offset - start, is_json=self._is_json
                )
                suffixes.append((other, suffix))
        return suffixes


def rate(constraint: BaseConstraint, tokens: Sequence[SampledToken]) -> dict[str, Rating]:
    """Rates each scalar of one document, by its pointer. `tokens` are all of that document's."""
    is_json, parser = constraint.grammar.is_json, constraint.parser
    texts = constraint.texts_of([sampled.token for sampled in tokens])
    document, offsets = b"".join(texts), list(accumulate(map(len, texts), initial=0))[:-1]
    values = outline(document) if is_json else [Value("", 0, len(document), is_scalar=True)]
    values_by_first_token: defaultdict[int, list[Value]] = defaultdict(list)
    for value in values:
        if value.is_scalar and tokens:
            values_by_first_token[_first_token_index(value, document, offsets)].append(value)
    vocabulary, point = constraint.vocabulary, constraint.first_point
    finished: list[_ValueRater] = []
    active: list[_ValueRater] = []
    before_value: ParseState | None = parser.start  # the position at which the latest value starts
    parsed_bytes = 0
    for index, (sampled, offset) in enumerate(zip(tokens, offsets, strict=True)):
        for value in values_by_first_token.get(index, ()):
            if before_value:
                before_value = parser.parse(before_value, document[parsed_bytes : value.start])
            parsed_bytes = value.start
            if not (before_value and _has_one_value(constraint, before_value)):
                enum_values = listed_values(constraint, before_value)
                active.append(_ValueRater(value, document, enum_values, is_json))
        for rater in list(active):
            # A string ends with its own quote. A number or a literal is ended only by the token
            # after it, so that token counts too, unless the parser has already left the value.
            end = rater.value.end
            is_string = is_json and document.startswith(b'"', rater.value.start)
            has_own_end = is_string or point.position.mode is AFTER_VALUE
            if offset > end or (offset == end and has_own_end):
                finished.append(rater)
                active.remove(rater)
            else:
                rater.add(sampled, offset, vocabulary.tokens)
        if sampled.token not in vocabulary.end_tokens:
            point = constraint.point_after(point, token_bytes(vocabulary, sampled.token)) or point
    return {each.value.pointer: each.rating() for each in finished + active if each.has_logprobs}


def _first_token_index(value: Value, document: bytes, offsets: list[int]) -> int:
    """The index of the first token that counts for the value.

    That includes a lone blank just before it, with which a model already chooses a number.
    """
    index = bisect_right(offsets, value.start) - 1
    while index and offsets[index - 1] == offsets[index]:  # An end token has no text.
        index -= 1
    is_after_blank = index > 0 and document[offsets[index - 1] : value.start] == b" "
    return index - 1 if is_after_blank else index


def _has_one_value(constraint: BaseConstraint, before: ParseState) -> bool:
    """Whether the schema leaves no choice of the value that comes after this position."""
    nodes = {constraint.grammar.graph.nodes[slot.node] for slot in before.frame.slots}
    if len(nodes) != 1:
        return False
    ((scalars, containers),) = nodes
    if containers or isinstance(scalars, Embedded):
        return False
    if not constraint.grammar.is_json:
        return isinstance(scalars, Words) and len(scalars.texts) == 1
    return min_scalar_cardinality(scalars) <= 1 and member(in_one_spelling(scalars, b""), 1) is None


def listed_values(constraint: BaseConstraint, before: ParseState | None) -> list[bytes]:
    """The values that may come after this position, if the schema lists them all."""
    if before is None:
        return []
    texts: set[str] = set()
    for slot in before.frame.slots:
        scalars = constraint.grammar.graph.nodes[slot.node].scalars
        if not isinstance(scalars, Words):
            return []
        texts.update(scalars.texts)
    return sorted(text.encode() for text in texts)
