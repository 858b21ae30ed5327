"""The table of states' parser for calls in a notation. Its positions are sets of readings."""

from processors.document.endings import EndingSearch
from processors.document.json_parser import is_in_free_string, string_content
from processors.errors import MatchError
from processors.matcher import Constraint
from processors.notation import lowering, token_sets, writer
from processors.notation.lexicon import KeyBackreference, first_tokens, token_bytes
from processors.notation.rules import Content, Skip, Step
from processors.notation.tool_format_mask import ToolFormatMask
from processors.notation.transcriber import Reading, Readings, Transcriber, settled
from processors.tokens.bitmask import Mask, allow, forbid, has, unpack
from processors.tokens.vocabulary import Vocabulary


class NotationParser:
    """It implements `processors.masking.cursor.Parser`, where each method is described."""

    def __init__(self, constraint: Constraint, transcriber: Transcriber, steps: set[Step]) -> None:
        """`steps` are all that the notation's rules have."""
        self._vocabulary, self._walker = constraint.vocabulary, constraint.walker
        self._transcriber, self._usual_tokens = transcriber, constraint.usual_tokens[False]
        needs_sieve = constraint.guards or constraint.copier or KeyBackreference() in steps
        self._sieve = ToolFormatMask(constraint, transcriber, steps) if needs_sieve else None
        self._without_decoys = ~self._vocabulary.table(token_sets.holding, lowering.DECOY)
        self.narrows_forced_tokens = self._sieve is not None

    def start(self) -> Readings:
        return self._transcriber.start()

    def advance(self, position: Readings, token: int) -> tuple[Readings, bytes]:
        return _settle(self._transcriber.read(position, token_bytes(self._vocabulary, token)))

    def finish(self, position: Readings) -> tuple[Readings, bytes]:
        last = self._transcriber.ended(position)
        return _settle((last,) if last else ())

    def may_end(self, position: Readings) -> bool:
        return True

    def narrow(self, position: Readings, mask: Mask) -> None:
        mask &= self._without_decoys
        self._forbid_early_stops(position, mask)
        if self._sieve:
            self._sieve.apply(position, mask)
            if not mask.any():  # too deep, or the effort ran out before any token was cleared
                self._allow_ending(position, mask)
        if len(position) == 1:
            self._keep_to_usual_tokens(position[0], mask)

    def replaces_mask(self, position: Readings) -> bool:
        return False

    def determines_backend(self, position: Readings, token: int) -> bool:
        """The backend counts the bytes of a wildcard, and a reading does not."""
        return all(
            self._walker.mirrors_grammar(each.position) and not isinstance(each.stack.step, Skip)
            for each in position
        )

    def self_loops(self, position: Readings) -> bytes:
        reading, step = position[0], position[0].stack.step
        if len(position) > 1 or reading.held or reading.copy:
            return b""
        if isinstance(step, Content) and not step.is_echoed and is_in_free_string(reading.position):
            return self._vocabulary.table(_content_flags, reading.stack.special_bytes)
        return b""

    def text_bytes(self, position: Readings) -> int:
        return sum(len(each.position.text) + len(each.unsettled) for each in position)

    def _forbid_early_stops(self, readings: Readings, mask: Mask) -> None:
        """The grammar would take a closing tag for content, if the string may not end yet."""
        vocabulary = self._vocabulary
        for reading in readings:
            step = reading.stack.step
            if isinstance(step, Content) and step.overlaps and not step.barred:
                for token in vocabulary.table(token_sets.finishing, step.stops, reading.held):
                    if has(mask, token) and not self._may_stop_with(readings, token, step):
                        forbid(mask, [token])

    def _may_stop_with(self, readings: Readings, token: int, content: Content) -> bool:
        """It is not enough that the token could begin the stop anew."""
        after = self._transcriber.read(readings, self._vocabulary.tokens[token])
        return any(each.held + each.rest_of_pair not in content.stops for each in after)

    def _keep_to_usual_tokens(self, reading: Reading, mask: Mask) -> None:
        for option in reading.options:
            is_content = isinstance(option.stack.step, Content)
            if is_content and (inside := self._transcriber.at_option(reading, option)):
                self._usual_tokens.apply(inside.position, mask)

    def _allow_ending(self, readings: Readings, mask: Mask) -> None:
        for reading in readings:
            past = self._transcriber.past_pair(reading)
            if past and (ending := EndingSearch(self._walker).ending(past.position)):
                in_string = past.position.in_string
                text = writer.write(past.stack, past.held, ending.text, in_string, to_the_end=True)
                allow(mask, first_tokens(self._vocabulary, reading.rest_of_pair + text))
                return


def _settle(readings: Readings) -> tuple[Readings, bytes]:
    if not readings:
        raise MatchError("the token breaks a rule on keys, items, multiples or copies")
    text, readings = settled(readings)
    return tuple(each._replace(size=len(each.unsettled)) for each in readings), text


def _content_flags(vocabulary: Vocabulary, special_bytes: bytes) -> bytes:
    plain = vocabulary.table(string_content) & token_sets.without(vocabulary, special_bytes)
    return unpack(plain, vocabulary.size).tobytes()
