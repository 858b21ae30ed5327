"""Applies to a notation what narrows a JSON document beyond its grammar: guards and copies.

In a string, most tokens read as themselves, and JSON's own guards and copier judge those. Any
other token is transcribed, and stays allowed if one of its readings is shown to have an ending.
The sieve also holds a closing tag to the key that opened it, which no grammar can.
"""

from functools import partial, reduce

import numpy as np

from processors.document.dead_end_candidates import DeadEndCandidates, earlier_strings
from processors.document.endings import EndingSearch
from processors.document.languages import is_free
from processors.document.parse_state import ParseState
from processors.document.safety import is_safe
from processors.document.semantic_masks import MAX_EFFORT, MAX_SUSPECTS
from processors.matcher import Constraint
from processors.notation import token_sets
from processors.notation.lexicon import KeyBackreference, first_tokens, token_bytes
from processors.notation.rules import NAME, Content, Copy, Pair, Skip, Step
from processors.notation.transcriber import Reading, Readings, Transcriber
from processors.schema.layout import MAX_DEPTH
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.verbatim.token_trie import MAX_TOKEN_BYTES


class ToolFormatMask:
    def __init__(self, constraint: Constraint, transcriber: Transcriber, steps: set[Step]) -> None:
        """`steps` are all that the notation's rules have."""
        self._walker, self._vocabulary = constraint.walker, constraint.vocabulary
        self._guards, self._copier = constraint.guards, constraint.copier
        self._transcriber, self._has_echoes = transcriber, KeyBackreference() in steps
        self._suspects = DeadEndCandidates(self._walker, self._vocabulary)
        self._is_safe = partial(is_safe, self._walker)
        self._intricate = self._vocabulary.table(token_sets.intricate)
        contents = [step for step in steps if isinstance(step, Content) and step != NAME]
        self._closers = np.zeros(self._vocabulary.words, np.uint32)  # they may end a string
        for content in contents:
            firsts = content.barred + b"".join(stop[:1] for stop in content.stops)
            self._closers |= ~self._vocabulary.table(token_sets.without, firsts)
            for held in (b"", *content.overlaps):
                self._vocabulary.table(token_sets.staying, content.stops, content.barred, held)

    def apply(self, readings: Readings, mask: Mask) -> None:
        is_simple = all(map(self._risks_only_a_repeat, readings))
        mask &= self._without_repeats(readings, mask) if is_simple else self._kept(readings, mask)

    def _risks_only_a_repeat(self, reading: Reading) -> bool:
        position, frame = reading.position, reading.position.frame
        if self._copier or not self._suspects.are_only_repeats:
            return False
        if self._has_echoes and _is_at_an_echo(reading):
            return False
        is_odd = position.is_respelled or position.in_escape  # it may yet spell a listed key
        return not (is_odd or frame.diverged or frame.depth >= MAX_DEPTH)

    def _without_repeats(self, readings: Readings, mask: Mask) -> Mask:
        repeats = [token for each in readings for token in self._repeats(each.position, mask)]
        doubtful = mask & self._intricate
        bitmask.allow(doubtful, repeats)
        for reading in readings:
            for option in reading.options:
                if isinstance(content := option.stack.step, Content):
                    here = self._transcriber.at_option(reading, option)
                    if here and any(map(is_free, here.position.rests)):
                        doubtful &= ~self._staying(here, content)
        kept = mask & ~doubtful
        bitmask.allow(kept, self._living(readings, bitmask.tokens_in(doubtful)))
        return kept

    def _repeats(self, position: ParseState, mask: Mask) -> list[int]:
        """A token can finish an earlier string only if it has the bytes that this one lacks."""
        holders = self._vocabulary.table(token_sets.holders)

        def finishing(rest: bytes) -> list[int] | None:
            if len(rest) > MAX_TOKEN_BYTES:
                return None
            if not rest.endswith(b'"'):
                return []
            needed = b"" if b"\\" in rest else rest.strip(b'"')
            tokens = reduce(
                np.bitwise_and, (holders[byte] for byte in needed), mask & self._closers
            )
            return bitmask.tokens_in(tokens)

        if not position.in_string:
            start, earlier = b"", earlier_strings(position.frame)
        else:
            start, earlier = position.text + position.pending, position.earlier()
        return earlier.tokens_completing(start, finishing) if earlier else []

    def _kept(self, readings: Readings, mask: Mask) -> Mask:
        table = self._vocabulary.table
        kept = bitmask.of_array(np.array(self._vocabulary.end_tokens), len(mask))
        suspects = np.zeros_like(mask)
        for reading in readings:
            for option in reading.options:
                if (here := self._transcriber.at_option(reading, option)) is None:
                    continue
                stack = option.stack
                match step := stack.step:
                    case Content():
                        plain = table(token_sets.without, stack.special_bytes)
                        kept |= self._kept_in_content(here, step, mask, plain)
                        suspects |= ~plain
                        continue
                    case Pair(native):
                        suspects |= self._along(native[len(here.held) :])
                        continue
                    case Copy() if self._copier:
                        pass  # the grammar may allow these bytes only as the start of a bare string
                    case Skip(allowed) | Copy(allowed) if self._is_unguarded(here.position):
                        kept |= table(token_sets.made_of, allowed)
                suspects |= table(token_sets.starting_with, stack.first_bytes)
        bitmask.allow(kept, self._living(readings, bitmask.tokens_in(mask & suspects & ~kept)))
        return kept

    def _along(self, text: bytes) -> Mask:
        """The tokens that `text` starts with, and those that start with it."""
        vocabulary = self._vocabulary
        if len(text) == 1:
            return vocabulary.table(token_sets.starting_with, text)
        tokens = [*first_tokens(vocabulary, text), *vocabulary.extensions(text)]
        return bitmask.of_array(np.array(tokens), vocabulary.words)

    def _kept_in_content(self, reading: Reading, content: Content, mask: Mask, plain: Mask) -> Mask:
        position = reading.position
        if not reading.copy and self._suspects.content_is_harmless(position):
            nodes = [self._walker.grammar.graph.nodes[slot.node] for slot in position.frame.slots]
            # Bare text that the grammar allows may be another value, which a guard watches.
            has_rivals = any(node.containers or not node.scalars.lowerable for node in nodes)
            if not has_rivals or any(map(is_free, position.rests)):
                return self._staying(reading, content)
        own = mask & plain
        if self._guards and own.any():
            self._guards.apply(position, own)
        if self._copier:
            self._copier.apply(position, reading.copy, own)
        return own & plain

    def _staying(self, reading: Reading, content: Content) -> Mask:
        held = b"" if content.is_echoed else reading.held
        return self._vocabulary.table(token_sets.staying, content.stops, content.barred, held)

    def _is_unguarded(self, position: ParseState) -> bool:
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
        endings: dict[ParseState, bool] = {}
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

    def _has_ending(self, position: ParseState, search: EndingSearch) -> bool:
        if position.frame.depth > MAX_DEPTH:
            return False
        return not self._guards or search.way_to(position, self._is_safe) is not None


def _is_at_an_echo(reading: Reading) -> bool:
    """Whether the next token may write a part of one."""
    options = reading.options + (reading.stack.below.options if reading.rest_of_pair else [])
    return any(isinstance(step := each.stack.step, Pair) and step.is_echo for each in options)
