"""How sure the model was of each value, and whether the masks overruled it.

A value's probability is the product over its tokens, with the one that ends it. At each, the tokens
that would have written the same count together: `",` and `"}` both say that a string is over.

Another listed value is credited with a token only if that token can mean no other value. A value
that the schema leaves no choice about has no rating, for the model was never asked.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from heapq import nlargest
from itertools import accumulate
from math import exp
from typing import NamedTuple

from processors.document.canonical_tokens import is_fragment
from processors.document.languages import in_one_spelling, member, scalar_variety
from processors.document.outline import Value, outline
from processors.document.parse_state import AFTER_VALUE, ParseState
from processors.matcher import Constraint
from processors.notation.lexicon import token_bytes
from processors.regex.terms import Words
from processors.reply.tokens import SampledToken
from processors.reply.value_suffix import ValueSuffix, remainder
from processors.schema.graph.lark_lowering import Embedded

MAX_ALTERNATIVES = 10


class Rating(NamedTuple):
    probability: float
    overruled: bool
    alternatives: tuple[tuple[str, float], ...] | None = None  # other listed values, as they read


class _Tally:
    """One value's rating, as its tokens go by."""

    def __init__(self, value: Value, text: bytes, words: list[bytes], is_json: bool) -> None:
        self.value, self._text, self._is_json = value, text, is_json
        self._written = text[value.start : value.end]
        self._others = [word for word in words if word != self._written]
        self._probability, self._overruled = 1.0, False
        self._shares: defaultdict[bytes, float] = defaultdict(float)
        self._is_listed = bool(words)
        self.is_measured = False

    def count(self, step: SampledToken, offset: int, texts: list[bytes]) -> None:
        if step.logprobs is None:
            return
        self.is_measured = True
        masked = step.logprobs.masked
        left = remainder(self._text, self.value.start, self.value.end, offset, self._is_json)
        rivals = cache(partial(self._rivals, offset))
        agreeing = exp(step.logprobs.chosen)
        for rank, (token, logprob) in enumerate(step.logprobs.top):
            text = texts[token]
            if token == step.token:
                continue
            is_masked = token in masked
            if self._means(left, text, is_masked) and (is_masked or left.is_spelled_by(text)):
                agreeing += exp(logprob)
                continue
            self._overruled |= rank == 0 and is_masked
            meant = [word for word, rest in rivals() if self._means(rest, text, is_masked)]
            if len(meant) == 1:
                self._shares[meant[0]] += self._probability * exp(logprob)
        self._probability *= min(agreeing, 1)

    def rating(self) -> Rating:
        ranked = nlargest(MAX_ALTERNATIVES, self._shares, key=self._shares.__getitem__)
        alternatives = tuple((word.decode(), self._shares[word]) for word in ranked)
        return Rating(self._probability, self._overruled, alternatives or None)

    def _means(self, rest: ValueSuffix, token: bytes, is_masked: bool) -> bool:
        """A masked `A` is the start of some other word, and says nothing for `Australia`."""
        is_vague = is_masked and self._is_listed and token[-1:].isalpha()
        if is_vague and is_fragment(token, rest.content):
            return False
        return rest.is_spelled_by(token) or rest.is_meant_by(token)

    def _rivals(self, offset: int) -> list[tuple[bytes, ValueSuffix]]:
        """The other listed values that the text up to `offset` could still be."""
        start = min(self.value.start, offset)
        lead, begun = self._text[start : self.value.start], self._text[self.value.start : offset]
        return [
            (
                word,
                remainder(lead + word, len(lead), len(lead + word), offset - start, self._is_json),
            )
            for word in self._others
            if word.startswith(begun)
        ]


def rate(constraint: Constraint, steps: Sequence[SampledToken]) -> dict[str, Rating]:
    """Each scalar of one document, by its pointer. `steps` are all that the document took."""
    is_json, walker = constraint.grammar.is_json, constraint.walker
    texts = constraint.texts_of([step.token for step in steps])
    text, offsets = b"".join(texts), list(accumulate(map(len, texts), initial=0))[:-1]
    values = outline(text) if is_json else [Value("", 0, len(text), is_scalar=True)]
    starting: dict[int, list[Value]] = {}
    for value in values:
        if value.is_scalar and steps:
            starting.setdefault(_first_step(value, text, offsets), []).append(value)
    vocabulary, place = constraint.vocabulary, constraint.first_place
    finished: list[_Tally] = []
    tallies: list[_Tally] = []
    position: ParseState | None = walker.start  # where the latest value starts
    walked = 0
    for index, (step, offset) in enumerate(zip(steps, offsets, strict=True)):
        for value in starting.get(index, ()):
            position = position and walker.walk(position, text[walked : value.start])
            walked = value.start
            if not (position and _has_one_value(constraint, position)):
                tallies.append(_Tally(value, text, _words(constraint, position), is_json))
        for tally in list(tallies):
            is_closed = is_json and text.startswith(b'"', tally.value.start)
            is_closed |= place.position.mode is AFTER_VALUE
            if offset + is_closed > tally.value.end:  # an atom is ended by the token after it
                finished.append(tally)
                tallies.remove(tally)
            else:
                tally.count(step, offset, vocabulary.tokens)
        if step.token not in vocabulary.end_tokens:
            place = constraint.place_after(place, token_bytes(vocabulary, step.token)) or place
    return {each.value.pointer: each.rating() for each in finished + tallies if each.is_measured}


def _first_step(value: Value, text: bytes, offsets: list[int]) -> int:
    """A blank that is a token of its own already says that a number is coming."""
    index = bisect_right(offsets, value.start) - 1
    while index and offsets[index - 1] == offsets[index]:  # an end token has no text
        index -= 1
    is_after_blank = index and text[offsets[index - 1] : value.start] == b" "
    return index - 1 if is_after_blank else index


def _has_one_value(constraint: Constraint, before: ParseState) -> bool:
    """Whether the schema leaves no choice of the value that comes here."""
    nodes = {constraint.grammar.graph.nodes[slot.node] for slot in before.frame.slots}
    if len(nodes) != 1:
        return False
    ((scalars, containers),) = nodes
    if containers or isinstance(scalars, Embedded):
        return False
    if not constraint.grammar.is_json:
        return isinstance(scalars, Words) and len(scalars.texts) == 1
    return scalar_variety(scalars) <= 1 and member(in_one_spelling(scalars, b""), 1) is None


def _words(constraint: Constraint, before: ParseState | None) -> list[bytes]:
    """The values that may come here, if they are all listed."""
    nodes = constraint.grammar.graph.nodes
    terms = [nodes[slot.node].scalars for slot in before.frame.slots] if before else []
    lists = [term for term in terms if isinstance(term, Words)]
    texts = {text for term in lists for text in term.texts} if len(lists) == len(terms) else ()
    return sorted(text.encode() for text in texts)
