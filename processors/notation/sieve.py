"""Applies to a notation what narrows a JSON document beyond its grammar: guards and copies.

In a string, most tokens read as themselves, and JSON's own guards and copier judge those. Any
other token is transcribed, and stays allowed if one of its readings is shown to have an ending.
The sieve also holds a closing tag to the key that opened it, which no grammar can.
"""

from functools import partial, reduce

import numpy as np

from processors.document.endings import EndingSearch
from processors.document.guards import MAX_EFFORT, MAX_REMEMBERED, MAX_SUSPECTS
from processors.document.languages import is_free
from processors.document.position import Position
from processors.document.safety import is_safe
from processors.document.suspects import Suspects, earlier_strings
from processors.matcher import Constraint
from processors.notation.lexicon import CONTROL, Echo, token_bytes
from processors.notation.rules import Content, Copy, Pair, Skip, Step
from processors.notation.transcriber import Reading, Readings, Transcriber
from processors.schema.layout import MAX_DEPTH
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask, SparseMask
from processors.tokens.vocabulary import Vocabulary

_ALL_BYTES = bytes(range(256))


class Sieve:
    def __init__(self, constraint: Constraint, transcriber: Transcriber, steps: set[Step]) -> None:
        """`steps` are all that the notation's rules have."""
        self._walker, self._vocabulary = constraint.walker, constraint.vocabulary
        self._guards, self._copier = constraint.guards, constraint.copier
        self._transcriber, self._has_echoes = transcriber, Echo() in steps
        self._suspects = Suspects(self._walker, self._vocabulary)
        self._is_safe = partial(is_safe, self._walker)
        self._intricate = self._vocabulary.table(_intricate)
        self._verdicts: dict[object, Mask] = {}
        for step in steps:
            if isinstance(step, Content):
                for held in (b"", *step.overlaps):
                    self._vocabulary.table(_staying, step.stops, step.barred, held)

    def apply(self, readings: Readings, mask: Mask) -> None:
        if all(map(self._is_far_from_a_repeat, readings)):
            if suspects := self._intricate.within(mask):
                bitmask.forbid(mask, set(suspects) - set(self._living(readings, suspects)))
            return
        places = tuple((each.stack, each.held, each.position, each.copy) for each in readings)
        question = places, hash(mask.tobytes())
        if (kept := self._verdicts.get(question)) is None:
            if len(self._verdicts) >= MAX_REMEMBERED:
                self._verdicts.clear()
            kept = self._verdicts[question] = self._kept(readings, mask)
        mask &= kept

    def _is_far_from_a_repeat(self, reading: Reading) -> bool:
        """Whether only a repeated string could go wrong, and the next token cannot finish one."""
        position, frame = reading.position, reading.position.frame
        if self._copier or self._has_echoes or not self._suspects.are_only_repeats:
            return False
        if frame.diverged or frame.depth >= MAX_DEPTH or position.is_respelled or position.pending:
            return False
        if position.in_string:
            # A string that has no text is a free value. Its verdict is remembered.
            return bool(position.text) and not position.earlier().count(position.text)
        return earlier_strings(frame) is None

    def _kept(self, readings: Readings, mask: Mask) -> Mask:
        table = self._vocabulary.table
        kept = bitmask.of_array(np.array(self._vocabulary.end_tokens), len(mask))
        suspects = np.zeros_like(mask)
        for reading in readings:
            for option in reading.options:
                if (here := self._transcriber.at_option(reading, option)) is None:
                    continue
                stack, firsts = option.stack, option.stack.first_bytes
                match step := stack.step:
                    case Content():
                        plain = table(_without, stack.special_bytes)
                        kept |= self._kept_in_content(here, step, mask, plain)
                        suspects |= ~plain
                        continue
                    case Pair(native):
                        firsts = native[len(here.held) :][:1]
                    case Skip(allowed) | Copy(allowed) if self._is_unguarded(here.position):
                        kept |= table(_made_of, allowed)
                suspects |= table(_starting_with, firsts)
        bitmask.allow(kept, self._living(readings, bitmask.tokens_in(mask & suspects & ~kept)))
        return kept

    def _kept_in_content(self, reading: Reading, content: Content, mask: Mask, plain: Mask) -> Mask:
        position = reading.position
        if not reading.copy and self._suspects.content_is_harmless(position):
            nodes = [self._walker.grammar.graph.nodes[slot.node] for slot in position.frame.slots]
            # Bare text that the grammar allows may be another value, which a guard watches.
            has_rivals = any(node.containers or not node.scalars.lowerable for node in nodes)
            if not has_rivals or any(map(is_free, position.rests)):
                held = b"" if content.is_echoed else reading.held
                return self._vocabulary.table(_staying, content.stops, content.barred, held)
        own = mask & plain
        if self._guards and own.any():
            self._guards.apply(position, own)
        if self._copier:
            self._copier.apply(position, reading.copy, own)
        return own & plain

    def _is_unguarded(self, position: Position) -> bool:
        """Whether the grammar alone can judge a number or a wildcard here."""
        frame, nodes = position.frame, self._walker.grammar.graph.nodes
        if frame.histories or frame.entangled or frame.diverged or position.in_string:
            return False
        return all(nodes[slot.node].scalars.lowerable for slot in frame.slots)

    def _living(self, readings: Readings, tokens: list[int]) -> list[int]:
        """Tokens that start alike share that part of the work."""
        transcriber, living, tried = self._transcriber, [], 0
        search = EndingSearch(self._walker, MAX_EFFORT)
        after = {b"": readings}
        endings: dict[Position, bool] = {}
        for token in tokens:
            text, following = token_bytes(self._vocabulary, token), readings
            for size in range(1, len(text) + 1):
                if text[:size] not in after:
                    after[text[:size]] = transcriber.read_byte(following, text[size - 1])
                if not (following := after[text[:size]]):
                    break
            for reading in filter(None, map(transcriber.past_pair, following)):
                if reading.position not in endings:
                    endings[reading.position] = self._has_ending(reading.position, search)
                if endings[reading.position]:
                    living.append(token)
                    break
            if (tried := tried + bool(following)) >= MAX_SUSPECTS:
                break
        return living

    def _has_ending(self, position: Position, search: EndingSearch) -> bool:
        if position.frame.depth > MAX_DEPTH:
            return False
        return not self._guards or search.way_to(position, self._is_safe) is not None


def _intricate(vocabulary: Vocabulary) -> SparseMask:
    """The tokens that can end one string and hold another."""
    return SparseMask(vocabulary.where(lambda text: text.count(b'"') + text.count(b"'") > 2))


def _holders(vocabulary: Vocabulary) -> list[Mask]:
    """For each byte, the tokens that hold it."""
    texts = vocabulary.tokens
    holds = np.zeros((256, vocabulary.size), np.bool_)
    owners = np.repeat(np.arange(vocabulary.size), list(map(len, texts)))
    holds[np.frombuffer(b"".join(texts), np.uint8), owners] = True
    return [bitmask.pack(row) for row in holds]


def _holding(vocabulary: Vocabulary, any_of: bytes) -> Mask:
    holders = vocabulary.table(_holders)
    return reduce(np.bitwise_or, (holders[b] for b in any_of), np.zeros_like(holders[0]))


def _without(vocabulary: Vocabulary, special: bytes) -> Mask:
    """Control tokens are left out too."""
    return vocabulary.table(_holding, _ALL_BYTES) & ~_holding(vocabulary, special)


def _made_of(vocabulary: Vocabulary, allowed: bytes) -> Mask:
    return _without(vocabulary, _ALL_BYTES.translate(None, allowed))


def _starting_with(vocabulary: Vocabulary, firsts: bytes) -> Mask:
    tokens = [token for first in firsts for token in vocabulary.extensions(bytes([first]))]
    controls = vocabulary.controls if CONTROL in firsts else {}
    return bitmask.of_tokens([*tokens, *controls], vocabulary.size)


def _staying(vocabulary: Vocabulary, stops: tuple[bytes, ...], barred: bytes, held: bytes) -> Mask:
    """The tokens that do not end this content."""
    staying = _without(vocabulary, barred + b"".join(stop for stop in stops if len(stop) == 1))
    for stop in (stop for stop in stops if len(stop) > 1):
        candidates = bitmask.tokens_in(_holding(vocabulary, stop[-1:]))
        bitmask.forbid(staying, (t for t in candidates if stop in held + vocabulary.tokens[t]))
    return staying
