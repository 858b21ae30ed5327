"""Follows calls in a family's notation, while all behind the masks sees JSON."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

from processors.backends import llguidance_loader
from processors.backends.llguidance_backend import LlguidanceBackend
from processors.closing.places import Place, may_be_cut
from processors.document.endings import EndingSearch
from processors.document.languages import IN_FREE_STRING
from processors.document.position import AFTER_VALUE, IN_ATOM, OPENED
from processors.errors import MatchError
from processors.matcher import Constraint, Matcher, Syntax
from processors.notation import lowering, token_sets, writer
from processors.notation.calls import NotatedGrammar
from processors.notation.lexicon import Echo, first_tokens, lexicon_of, token_bytes, tokens_of
from processors.notation.rules import Content, rules_of
from processors.notation.sieve import Sieve
from processors.notation.transcriber import Reading, Readings, Transcriber, settled
from processors.schema.grammar import Grammar
from processors.tokens.bitmask import Mask, allow, forbid, has
from processors.tokens.vocabulary import Vocabulary

MAX_FREE_MASKS = 16


def constraint_for(grammar: Grammar, vocabulary: Vocabulary) -> Constraint:
    kind = NotatedConstraint if isinstance(grammar, NotatedGrammar) else Constraint
    constraint = kind(grammar, vocabulary)
    constraint.start()  # which builds its tables: now, and not while a batch waits
    return constraint


class NotatedConstraint(Constraint):
    grammar: NotatedGrammar

    def _loaded_syntax(self) -> Callable[[], Syntax]:
        grammar = self.grammar
        lexicon = self.vocabulary.table(lexicon_of, grammar.whitespace)
        self._rules = rules_of(grammar.notation, lexicon)
        lark = lowering.lower(grammar.graph, grammar.notation, lexicon)
        return partial(
            LlguidanceBackend,
            llguidance_loader.Loaded(lark, self.vocabulary.native, grammar.has_own_rules),
        )

    @cached_property
    def transcriber(self) -> Transcriber:
        return Transcriber(self._rules, self.walker, self.copier)

    @cached_property
    def sieve(self) -> Sieve | None:
        steps = {step for rule in self._rules.values() for option in rule for step in option}
        is_needed = self.guards or self.copier or Echo() in steps
        return Sieve(self, self.transcriber, steps) if is_needed else None

    def start(
        self, budget: int | None = None, *, lone_brackets: bool = True, track: bool = True
    ) -> Matcher:
        assert budget is None, "a reply's calls are closed by `processors.reply.closing`"
        return NotatedMatcher(self)

    def place_after(self, before: Place, text: bytes) -> Place | None:
        readings = self.transcriber.read(before.readings, text)
        return _place(readings) if readings else None

    def places_in(self, before: Place, token: int) -> Iterator[tuple[int, Place]]:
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
        if len(readings) == 1 and not readings[0].held and may_be_cut(readings[0].position):
            yield len(text), _place(readings)

    def written(self, place: Place, json: bytes, to_the_end: bool = True) -> bytes:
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
    constraint: NotatedConstraint

    def __init__(self, constraint: NotatedConstraint) -> None:
        super().__init__(constraint, None, lone_brackets=False)
        self._transcriber = constraint.transcriber
        self._readings = self._transcriber.start()
        self._sieve = constraint.sieve
        self._without_decoys = ~self._vocabulary.table(token_sets.holding, lowering.DECOY)
        self._free_masks: dict[object, Mask] = {}  # of the string in progress

    @property
    def is_whole(self) -> bool:
        return self._syntax.is_whole

    @property
    def place(self) -> Place:
        return _place(self._readings)

    def fill(self, mask: Mask) -> None:
        if self._ended:
            super().fill(mask)
            return
        self._fill_syntax(mask)
        mask &= self._without_decoys
        self._forbid_early_stops(mask)
        if self._sieve:
            self._sieve.apply(self._readings, mask)
            if not mask.any():  # too deep, or the effort ran out before any token was cleared
                self._allow_ending(mask)
        if len(self._readings) == 1:
            self._keep_to_usual_tokens(self._readings[0], mask)

    def forced(self) -> list[int]:
        return self._syntax.forced()

    def advance(self, token: int) -> None:
        readings = self._readings
        if token in self._vocabulary.end_tokens or self._ended:
            super().advance(token)
        else:
            self._syntax.advance(token)
            readings = self._transcriber.read(readings, token_bytes(self._vocabulary, token))
        if readings and self.is_over:
            last = self._transcriber.ended(readings)
            readings = (last,) if last else ()
        if not readings:
            raise MatchError(f"token {token} breaks a rule on keys, items, multiples or copies")
        self.latest, self._readings = settled(readings)
        self.position = readings[0].position

    def flush(self) -> bytes:
        return (self._transcriber.ended(self._readings) or self._readings[0]).unsettled

    def _fill_syntax(self, mask: Mask) -> None:
        """llguidance has a fast path only for JSON's strings. In others, a few masks recur."""
        if not any(each.position.rests == (IN_FREE_STRING,) for each in self._readings):
            self._free_masks.clear()
            self._syntax.fill(mask)
            return
        place = tuple((each.stack, each.held, each.position) for each in self._readings)
        if place in self._free_masks:
            mask[:] = self._free_masks[place]
            return
        self._syntax.fill(mask)
        if len(self._free_masks) < MAX_FREE_MASKS:
            self._free_masks[place] = mask.copy()

    def _forbid_early_stops(self, mask: Mask) -> None:
        """The grammar would take a closing tag for content, if the string may not end yet."""
        vocabulary = self._vocabulary
        for reading in self._readings:
            step = reading.stack.step
            if isinstance(step, Content) and step.overlaps and not step.barred:
                for token in vocabulary.table(token_sets.finishing, step.stops, reading.held):
                    if has(mask, token) and not self._may_stop_with(token, step):
                        forbid(mask, [token])

    def _may_stop_with(self, token: int, content: Content) -> bool:
        """It is not enough that the token could begin the stop anew."""
        after = self._transcriber.read(self._readings, self._vocabulary.tokens[token])
        return any(each.held + each.rest_of_pair not in content.stops for each in after)

    def _keep_to_usual_tokens(self, reading: Reading, mask: Mask) -> None:
        for option in reading.options:
            is_content = isinstance(option.stack.step, Content)
            if is_content and (inside := self._transcriber.at_option(reading, option)):
                self._usual_tokens.apply(inside.position, mask)

    def _allow_ending(self, mask: Mask) -> None:
        for reading in self._readings:
            past = self._transcriber.past_pair(reading)
            if past and (ending := EndingSearch(self._walker).ending(past.position)):
                text = reading.rest_of_pair + self.constraint.written(_place((past,)), ending.text)
                allow(mask, first_tokens(self._vocabulary, text))
                return


def _place(readings: Readings) -> Place:
    return Place(readings[0].position, readings[0].size, readings)
