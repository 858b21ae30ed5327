"""Follows a reply's tokens, and stops before each one that would choose among listed values."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from processors.alteration.rules import split_pointer
from processors.base_constraint import BaseConstraint
from processors.document.cut_points import CutPoint
from processors.document.outline import outline
from processors.document.parse_state import BEFORE_MEMBER, BEFORE_VALUE, IN_RAW_TEXT, OPENED
from processors.errors import MatchError
from processors.notation.control_tokens import token_bytes
from processors.reply.confidence import listed_values
from processors.reply.matcher import ReplyMatcher
from processors.reply.tokens import TokenReport
from processors.tokens.vocabulary import Vocabulary

_NAME_OF_A_CALL = re.compile(r"(/\d+)?/name")


class OpenLabel(NamedTuple):
    """A place at which the next token would choose among values."""

    pointer: str  # in the document's JSON
    # For each value's JSON, the model's text that is still needed to write it, without its closing
    # quotation mark. That mark shares a token with whatever follows the value.
    remainders: dict[bytes, bytes]
    # The document so far, without the members between its start and this value's key. Those hold
    # the request's data, which the prior must not see.
    bare_context: bytes


class _BegunValue(NamedTuple):
    before: CutPoint
    offset: int  # in the model's text of the document
    spellings: dict[bytes, bytes]  # the model's text for each value's JSON


class LabelFinder:
    def __init__(self, new_matcher: Callable[[], ReplyMatcher], vocabulary: Vocabulary) -> None:
        self._new_matcher, self._vocabulary = new_matcher, vocabulary
        self._restart()

    def _restart(self) -> None:
        self.matcher = self._new_matcher()
        self.tokens: list[int] = []
        self._text = bytearray()  # the model's text of the document in progress
        # The offsets in that text, each with its point, at which the next value could start.
        self._starts: list[tuple[int, CutPoint]] = []
        self._begun: _BegunValue | None = None

    def go_to(self, tokens: list[int]) -> None:
        """Follows tokens that are final, from wherever they part from those followed so far."""
        if tokens[: len(self.tokens)] != self.tokens:
            self._restart()
        with suppress(MatchError):
            for token in tokens[len(self.tokens) :]:
                self.take(token)

    def follow(self, tokens: Sequence[int]) -> tuple[int, OpenLabel | None]:
        """Takes the tokens before the first that chooses. Returns their number, and that choice."""
        with suppress(MatchError):  # The scheduler has met the same error, and ends the reply.
            for count, token in enumerate(tokens):
                before = self._starts.copy(), self._begun
                if label := self._read(token):
                    self._starts, self._begun = before  # Another token will be read in its place.
                    return count, label
                self._advance(token)
        return len(tokens), None

    def take(self, token: int) -> TokenReport:
        """Takes a token even if it chooses a value."""
        self._read(token)
        return self._advance(token)

    def _advance(self, token: int) -> TokenReport:
        document = self.matcher.document
        report = self.matcher.advance_and_report(token)
        self.tokens.append(token)
        if self.matcher.document is not document:  # A document has ended, or has just begun.
            self._starts, self._begun, first = [], None, self.matcher.progress.documents[-1:]
            own = self.tokens[first[0].start :] if self.matcher.document else []
            self._text = bytearray(b"".join(token_bytes(self._vocabulary, each) for each in own))
        elif document:
            self._text += token_bytes(self._vocabulary, token)
        return report

    def _read(self, token: int) -> OpenLabel | None:
        """Looks for the start of a listed value in the token, and returns the choice it makes."""
        document = self.matcher.document
        if document is None or token in self._vocabulary.end_tokens:
            return None
        constraint, text = document.constraint, token_bytes(self._vocabulary, token)
        if self._begun:
            return self._choice_in(token, text)
        point: CutPoint | None = document.point
        for index in range(len(text)):
            if point and _is_before_value(point):
                self._starts.append((len(self._text) + index, point))
            point = point and constraint.point_after(point, text[index : index + 1])
            if point and self._starts and not _is_before_value(point):
                self._begun = next(self._begun_values(constraint, text[: index + 1]), None)
                self._starts = []
                if self._begun:
                    return self._choice_in(token, text)
        return None

    def _begun_values(self, constraint: BaseConstraint, new_text: bytes) -> Iterator[_BegunValue]:
        """Yields each start and way of spelling under which the text has begun a listed value."""
        for offset, point in reversed(self._starts):
            values = _available_values(constraint, point)
            written = bytes(self._text[offset:]) + new_text[max(0, offset - len(self._text)) :]
            for spellings in constraint.spellings_of(values) if len(values) > 1 else ():
                if any(s.startswith(written) or written.startswith(s) for s in spellings):
                    yield _BegunValue(point, offset, dict(zip(values, spellings, strict=True)))

    def _choice_in(self, token: int, text: bytes) -> OpenLabel | None:
        """Returns None while the token is only a part of what all the values have in common."""
        begun = self._begun
        assert begun
        written = bytes(self._text[begun.offset :])
        lead = text[: max(0, begun.offset - len(self._text))]  # such as the blank before the value
        remainders = {
            value: lead + spelling[len(written) :]
            for value, spelling in begun.spellings.items()
            if spelling.startswith(written)
        }
        if all(rest.startswith(text) and rest != text for rest in remainders.values()):
            return None
        self._begun = None
        pointers = self._pointers(begun.before, token)
        if self.matcher.progress.labels == ("calls",):
            if _NAME_OF_A_CALL.fullmatch(pointers[-1]):
                return None
            pointers = [each for each in pointers if not _NAME_OF_A_CALL.fullmatch(each)]
        return OpenLabel(pointers[-1], remainders, self._bare_context(pointers[0], pointers[-1]))

    def _pointers(self, before: CutPoint, token: int) -> list[str]:
        """Returns the pointers of the document's scalars, up to the one that starts at `before`."""
        document, span = self.matcher.document, self.matcher.progress.documents[-1]
        assert document
        texts = document.constraint.texts_of([*self.tokens[span.start :], token])
        values = outline(b"".join(texts)[: before.size] + b"null")
        return [value.pointer for value in values if value.is_scalar]

    def _bare_context(self, first_pointer: str, pointer: str) -> bytes:
        text, is_call = bytes(self._text), self.matcher.progress.labels == ("calls",)
        first_keys, own_keys = (
            _keys(each)[1 if is_call else 0 :] for each in (first_pointer, pointer)
        )
        if not (first_keys and own_keys):
            return text
        first, own = _places_of(first_keys[0], text), _places_of(own_keys[-1], text)
        return text[: first[0]] + text[own[-1] :] if first and own else text


def _is_before_value(point: CutPoint) -> bool:
    mode, frame = point.position.mode, point.position.frame
    if mode is IN_RAW_TEXT:
        return point.size == 0
    return mode is BEFORE_VALUE or (mode in (OPENED, BEFORE_MEMBER) and not frame.is_object)


def _available_values(constraint: BaseConstraint, before: CutPoint) -> list[bytes]:
    """The JSON of each value that the schema lists here, less those that a unique array has had."""
    position, parser, grammar = before.position, constraint.parser, constraint.grammar
    nodes = [slot.node for slot in position.frame.slots]
    if any(node in grammar.verbatim or grammar.graph.nodes[node].containers for node in nodes):
        return []
    values = listed_values(constraint, position)
    if not position.frame.histories:
        return values
    after = (parser.parse(position, value) for value in values)
    return [v for v, end in zip(values, after, strict=True) if end and parser.finish_scalar(end)]


def _keys(pointer: str) -> list[str]:
    return [step for step in split_pointer(pointer) if not step.isdigit()]


def _places_of(key: str, text: bytes) -> list[int]:
    return [
        found.start() for found in re.finditer(rb"(?<!\w)%b(?!\w)" % re.escape(key.encode()), text)
    ]
