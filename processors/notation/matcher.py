"""Follows calls in a family's notation, while all behind the masks sees JSON."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

from processors.backends import llguidance_loader
from processors.backends.interface import Backend
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.budget.cut_points import CutPoint, may_be_cut
from processors.document.parse_state import AFTER_VALUE, IN_ATOM, OPENED, ParseState
from processors.masking.table import StateTable
from processors.matcher import Constraint, Matcher
from processors.notation import writer
from processors.notation.calls import NotatedGrammar
from processors.notation.lexicon import lexicon_of, token_bytes, tokens_of
from processors.notation.parser import NotationParser
from processors.notation.rules import rules_of
from processors.notation.transcriber import Reading, Readings, Transcriber, settled
from processors.schema.grammar import Grammar
from processors.tokens.vocabulary import Vocabulary


def constraint_for(grammar: Grammar, vocabulary: Vocabulary) -> Constraint:
    kind = NotatedConstraint if isinstance(grammar, NotatedGrammar) else Constraint
    constraint = kind(grammar, vocabulary)
    constraint.start(lone_brackets=False)  # builds its tables now, and not while a batch waits
    return constraint


class NotatedConstraint(Constraint):
    grammar: NotatedGrammar

    def _load_backend(self) -> Callable[[], Backend]:
        grammar = self.grammar
        lexicon = self.vocabulary.table(lexicon_of, grammar.whitespace)
        self._rules = rules_of(grammar.notation, lexicon)
        lark = grammar.lower(lexicon)
        return partial(
            LlguidanceBackend,
            llguidance_loader.Loaded(lark, self.vocabulary.native, grammar.has_own_rules),
        )

    @cached_property
    def transcriber(self) -> Transcriber:
        return Transcriber(self._rules, self.walker, self.copier)

    @cached_property
    def parser(self) -> NotationParser:
        steps = {step for rule in self._rules.values() for option in rule for step in option}
        return NotationParser(self, self.transcriber, steps)

    @cached_property
    def table(self) -> StateTable[Readings]:
        """A constraint that is bound to a request's text has its own, as readings hold copies."""
        return StateTable()

    def start(self, budget: int | None = None, *, lone_brackets: bool = True) -> "NotatedMatcher":
        assert budget is None, "a reply's calls are closed by `processors.budget.truncation_repair`"
        return NotatedMatcher(self)

    @property
    def first_place(self) -> CutPoint:
        return _place(self.transcriber.start())

    def place_after(self, before: CutPoint, text: bytes) -> CutPoint | None:
        readings = self.transcriber.read(before.readings, text)
        return _place(readings) if readings else None

    def places_in(self, before: CutPoint, token: int) -> Iterator[tuple[int, CutPoint]]:
        transcriber, text = self.transcriber, token_bytes(self.vocabulary, token)
        readings: Readings = before.readings
        for index, byte in enumerate(text):
            last, readings = readings[0], transcriber.read_byte(readings, byte)
            if not readings:
                return
            first = readings[0]
            is_atom_over = last.position.mode is IN_ATOM and first.position.mode is not IN_ATOM
            if is_atom_over and (position := self.walker.settle(last.position)):
                yield index, _place((last._replace(position=position),))
            has_moved = first.size > last.size and not first.held
            if has_moved and first.position.mode in (AFTER_VALUE, OPENED):
                yield index + 1, _place(readings)
        position = readings[0].position
        may_end = may_be_cut(position) and not self.may_split_a_number(position, text)
        if len(readings) == 1 and not readings[0].held and may_end:
            yield len(text), _place(readings)

    def written(self, place: CutPoint, json: bytes, to_the_end: bool = True) -> bytes:
        reading: Reading = place.readings[0]
        return writer.write(reading.stack, reading.held, json, place.position.in_string, to_the_end)

    def tokens_of(self, text: bytes) -> list[int]:
        return tokens_of(self.vocabulary, text, briefly=True)

    def texts_of(self, tokens: list[int]) -> list[bytes]:
        transcriber, texts = self.transcriber, []
        readings = transcriber.start()
        for token in tokens:
            if token not in self.vocabulary.end_tokens:
                text = token_bytes(self.vocabulary, token)
                readings = transcriber.read(readings, text) or readings
            json, readings = settled(readings)
            texts.append(json)
        last = transcriber.ended(readings) or readings[0]
        return [*texts[:-1], texts[-1] + last.unsettled] if texts else []


class NotatedMatcher(Matcher):
    """The sizes in a state's readings leave out the settled JSON, so that rows can share them."""

    def __init__(self, constraint: NotatedConstraint) -> None:
        super().__init__(constraint, constraint.table, constraint.parser)
        self._transcriber = constraint.transcriber

    @property
    def place(self) -> CutPoint:
        readings = self.state.position
        return _place(tuple(each._replace(size=self.size + each.size) for each in readings))

    @property
    def position(self) -> ParseState:
        return self.state.position[0].position

    @property
    def held(self) -> bytes:
        readings = self.state.position
        if len(readings) == 1 and readings[0].position.in_string:
            return readings[0].unsettled  # the calls cannot end inside a string
        return (self._transcriber.ended(readings) or readings[0]).unsettled


def _place(readings: Readings) -> CutPoint:
    return CutPoint(readings[0].position, readings[0].size, readings)
