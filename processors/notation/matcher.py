"""The `Constraint` and `Matcher` for calls in a notation.

Their masks apply to the notation's text, but everything that they report is in terms of JSON.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

from processors.backends import llguidance_loader
from processors.backends.interface import Backend
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.constraint import Constraint
from processors.document.cut_points import CutPoint, may_be_cut
from processors.document.parse_state import AFTER_VALUE, IN_ATOM, OPENED, ParseState
from processors.masking.table import StateTable
from processors.matcher import Matcher
from processors.notation import writer
from processors.notation.calls import NotatedGrammar
from processors.notation.control_tokens import token_bytes, tokens_of
from processors.notation.markers import lexicon_of
from processors.notation.rules import build_rules
from processors.notation.stacks import StepStack
from processors.notation.state_source import NotationStateSource
from processors.notation.styles import PYTHON_LITERALS
from processors.notation.transcriber import (
    Interpretation,
    Interpretations,
    Transcriber,
    split_settled,
)
from processors.schema.grammar import Grammar
from processors.tokens.vocabulary import Vocabulary


def constraint_for(grammar: Grammar, vocabulary: Vocabulary) -> Constraint:
    """Builds the right class of constraint for any grammar, in a notation or not."""
    constraint_class = NotationConstraint if isinstance(grammar, NotatedGrammar) else Constraint
    constraint = constraint_class(grammar, vocabulary)
    # Starting a matcher builds the lazy tables now, and not later while a batch waits.
    constraint.start(lone_brackets=False)
    return constraint


class NotationConstraint(Constraint):
    """Overrides the methods of `Constraint` that convert between the model's text and JSON."""

    grammar: NotatedGrammar

    def _load_backend(self) -> Callable[[], Backend]:
        grammar = self.grammar
        lexicon = self.vocabulary.cached(lexicon_of, grammar.whitespace)
        self._rules = build_rules(grammar.notation, lexicon)
        lark = grammar.lower(lexicon)
        return partial(
            LlguidanceBackend,
            llguidance_loader.LlguidanceGrammar(
                lark, self.vocabulary.ll_tokenizer, grammar.has_own_rules
            ),
        )

    @cached_property
    def transcriber(self) -> Transcriber:
        return Transcriber(self._rules, self.parser, self.copier)

    @cached_property
    def state_source(self) -> NotationStateSource:
        all_steps = {step for rule in self._rules.values() for steps in rule for step in steps}
        return NotationStateSource(self, self.transcriber, all_steps)

    @cached_property
    def table(self) -> StateTable[Interpretations]:
        """The table of states.

        A constraint that is bound to one request's text gets a table of its own, because its
        interpretations include the `x-verbatim` copy in progress.
        """
        return StateTable()

    def start(self, budget: int | None = None, *, lone_brackets: bool = True) -> "NotationMatcher":
        assert budget is None, "a reply's calls are closed by `TruncationRepair`"
        return NotationMatcher(self)

    @property
    def first_point(self) -> CutPoint:
        return _cut_point(self.transcriber.start())

    def point_after(self, before: CutPoint, text: bytes) -> CutPoint | None:
        interpretations = self.transcriber.read(before.readings, text)
        return _cut_point(interpretations) if interpretations else None

    def cut_points_in(self, before: CutPoint, token: int) -> Iterator[tuple[int, CutPoint]]:
        text = token_bytes(self.vocabulary, token)
        interpretations: Interpretations = before.readings
        for index, byte in enumerate(text):
            previous = interpretations[0]
            interpretations = self.transcriber.read_byte(interpretations, byte)
            if not interpretations:
                return
            current = interpretations[0]
            # A number or a literal is known to be complete only at the byte that follows it.
            ends_atom = previous.position.mode is IN_ATOM and current.position.mode is not IN_ATOM
            if ends_atom and (position := self.parser.finish_scalar(previous.position)):
                yield index, _cut_point((previous._replace(position=position),))
            added_json = current.json_size > previous.json_size and not current.partial_match
            if added_json and current.position.mode in (AFTER_VALUE, OPENED):
                yield index + 1, _cut_point(interpretations)
        position = interpretations[0].position
        may_end = may_be_cut(position) and not self.may_split_a_number(position, text)
        if len(interpretations) == 1 and not interpretations[0].partial_match and may_end:
            yield len(text), _cut_point(interpretations)

    def to_model_text(self, place: CutPoint, json: bytes, to_the_end: bool = True) -> bytes:
        preferred: Interpretation = place.readings[0]
        in_string = place.position.in_string
        return writer.write(preferred.stack, preferred.partial_match, json, in_string, to_the_end)

    def spellings_of(self, scalars: list[bytes]) -> Iterator[list[bytes]]:
        (as_json,) = super().spellings_of(scalars)
        for rule in ("arguments value", "nested value"):
            stack = StepStack(self._rules).push((rule,))
            yield [writer.write(stack, b"", text, False, to_the_end=False) for text in as_json]
        yield as_json
        as_python = {meaning.encode(): text.encode() for text, meaning in PYTHON_LITERALS}
        yield [as_python.get(text, text) for text in as_json]

    def tokens_of(self, text: bytes) -> list[int]:
        return tokens_of(self.vocabulary, text, briefly=True)

    def texts_of(self, tokens: list[int]) -> list[bytes]:
        transcriber, texts = self.transcriber, []
        interpretations = transcriber.start()
        for token in tokens:
            if token not in self.vocabulary.end_tokens:
                text = token_bytes(self.vocabulary, token)
                interpretations = transcriber.read(interpretations, text) or interpretations
            settled_json, interpretations = split_settled(interpretations)
            texts.append(settled_json)
        if texts:  # The last token also gets the JSON that was never settled.
            texts[-1] += (transcriber.at_end(interpretations) or interpretations[0]).unsettled_json
        return texts


class NotationMatcher(Matcher):
    def __init__(self, constraint: NotationConstraint) -> None:
        super().__init__(constraint, constraint.table, constraint.state_source)
        self._transcriber = constraint.transcriber

    @property
    def point(self) -> CutPoint:
        # A state is shared between replies, so its sizes leave out this reply's settled JSON.
        shared: Interpretations = self.state.position
        return _cut_point(
            tuple(each._replace(json_size=self.size + each.json_size) for each in shared)
        )

    @property
    def position(self) -> ParseState:
        return self.state.position[0].position

    @property
    def held(self) -> bytes:
        interpretations: Interpretations = self.state.position
        preferred = interpretations[0]
        if len(interpretations) == 1 and preferred.position.in_string:
            return preferred.unsettled_json  # The calls cannot end inside a string.
        return (self._transcriber.at_end(interpretations) or preferred).unsettled_json


def _cut_point(interpretations: Interpretations) -> CutPoint:
    preferred = interpretations[0]
    return CutPoint(preferred.position, preferred.json_size, interpretations)
