"""Moves a position over JSON text, and refuses text that breaks a rule which no grammar can say.

The masks have already checked the syntax, so the parser only finds where keys and values start and
end. It reads every byte, so a token such as `"}],` is checked at each of its steps.
"""

import re
from codecs import utf_8_decode
from math import inf

from processors.document.automata import Alternative, Automata, Slot
from processors.document.item_history import ItemHistory
from processors.document.languages import IN_FREE_STRING
from processors.document.parse_state import (
    AFTER_VALUE,
    BEFORE_MEMBER,
    BEFORE_VALUE,
    IN_ATOM,
    IN_KEY,
    IN_RAW_TEXT,
    IN_STRING,
    OPENED,
    Frame,
    ParseState,
)
from processors.document.spelling import canonical
from processors.document.text_sets import SeenValues
from processors.schema.grammar import Grammar
from processors.schema.graph.lark_builder import Embedded
from processors.tokens.quotes import (
    BACKSLASH,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    SPACE,
    STRING_CONTENT,
)

_ATOM = re.compile(rb"[\w.+-]*")
_UNESCAPED_ASCII = re.compile(rb'[^"\\\x80-\xff]*')
_FREE_STRING = (IN_FREE_STRING,)
_TOP_FRAME = Frame(
    None, depth=0, is_object=False, alternatives=(), slots=(Slot(0, Alternative(0, 0)),)
)


class IncrementalParser:
    def __init__(self, grammar: Grammar) -> None:
        self.grammar, self.automata = grammar, Automata(grammar.graph)
        self._nodes, self._states = grammar.graph.nodes, grammar.graph.states
        if grammar.is_json:
            # A document starts as if after a key and its colon.
            self.start = ParseState(_TOP_FRAME, BEFORE_VALUE, b": ")
        else:
            self.start = ParseState(_TOP_FRAME, IN_RAW_TEXT, derivatives=(self._nodes[0].scalars,))
        # For these nodes' scalars, the grammar and this parser follow different languages.
        self._inexact_nodes = {
            index
            for index, node in enumerate(self._nodes)
            if not node.scalars.lowerable or isinstance(node.scalars, Embedded)
        }
        if not grammar.is_json and grammar.has_own_rules:
            self._inexact_nodes.add(0)

    def mirrors_grammar(self, position: ParseState) -> bool:
        """Whether the position holds all that the grammar knows about the text before it."""
        frame, inexact = position.frame, self._inexact_nodes
        return not (frame.diverged or (inexact and any(s.node in inexact for s in frame.slots)))

    def parse(self, start: ParseState, data: bytes) -> ParseState | None:
        """The position after `data`, or None if it repeats a key or an item, or fits no branch."""
        if (
            start.derivatives == _FREE_STRING
            and not (start.text or start.pending)
            and _UNESCAPED_ASCII.fullmatch(data)
        ):
            return start  # Most tokens of most documents take this path.
        position: ParseState | None = start
        if start.pending:
            position, data = start._replace(pending=b""), start.pending + data
        while data and position:
            mode = position.mode
            if mode is IN_STRING or mode is IN_KEY:
                position, data = self._read_string(position, data)
            elif mode is IN_ATOM:
                position, data = self._read_atom(position, data)
            elif mode is IN_RAW_TEXT:
                return _extend_lexeme(position, data)
            elif mode is AFTER_VALUE and position.frame.parent is None:
                return position._replace(text=position.text + data)
            else:
                position, data = self._read_punctuation(position, data)
        return position

    def finish_scalar(self, position: ParseState) -> ParseState | None:
        """Ends the number, literal or raw text that `position` is in. None if it is invalid."""
        is_open = position.mode is IN_ATOM or position.mode is IN_RAW_TEXT
        return self._end_scalar(position) if is_open else position

    def start_inside(self, state: int) -> ParseState:
        """The position just inside a top-level container whose automaton is in `state`."""
        return self._push_frame(_TOP_FRAME, (Alternative(0, state),))

    def known_strings(self, position: ParseState) -> SeenValues:
        """The strings whose exact text matters here: earlier keys or items, and listed keys."""
        if position.mode is not IN_KEY:
            return position.earlier()
        alternatives = position.frame.alternatives
        names = SeenValues((self.automata.outgoing(each.state).names, b"") for each in alternatives)
        return position.earlier() | names

    # Each `_read` method consumes a prefix of `data`, and returns the new position and the rest.

    def _read_string(self, position: ParseState, data: bytes) -> tuple[ParseState | None, bytes]:
        if QUOTE not in data and BACKSLASH not in data:
            return _extend_lexeme(position, data), b""
        rest = data
        if data[0] != QUOTE:
            content = STRING_CONTENT.match(data)
            assert content
            position, rest = _extend_lexeme(position, content[0]), data[content.end() :]
        if not rest.startswith(b'"'):
            return position._replace(pending=position.pending + rest), b""
        is_key = position.mode is IN_KEY
        ended = self._end_key(position) if is_key else self._end_scalar(position)
        return ended, rest[1:]

    def _read_atom(self, position: ParseState, data: bytes) -> tuple[ParseState | None, bytes]:
        atom = _ATOM.match(data)
        assert atom
        if atom[0]:
            position = _extend_lexeme(position, atom[0])
        rest = data[atom.end() :]
        return (self._end_scalar(position) if rest else position), rest

    def _read_punctuation(
        self, position: ParseState, data: bytes
    ) -> tuple[ParseState | None, bytes]:
        frame, byte, rest = position.frame, data[0], data[1:]
        if byte == QUOTE and frame.is_object and position.mode is not BEFORE_VALUE:
            frame = self._with_other_slots(frame)
            derivatives = tuple([slot.key.derive(QUOTE) for slot in frame.slots])
            return ParseState(frame, IN_KEY, b'"', derivatives), rest
        if byte == QUOTE:
            derivatives = tuple(
                [self._nodes[slot.node].scalars.derive(QUOTE) for slot in frame.slots]
            )
            return ParseState(frame, IN_STRING, b'"' if frame.histories else b"", derivatives), rest
        if byte == COLON:
            return ParseState(frame, BEFORE_VALUE, b":"), rest
        if byte <= SPACE:
            if len(position.text) == 1:  # Only the first blank after `,` or `:` is recorded.
                position = ParseState(frame, position.mode, position.text + b" ")
            return position, rest
        if byte == COMMA:
            frame = frame if frame.is_object else self._with_other_slots(frame)
            return ParseState(frame, BEFORE_MEMBER, b","), rest
        if byte in (OPEN_BRACE, OPEN_BRACKET):
            return self._open(frame, is_object=byte == OPEN_BRACE), rest
        if byte in (CLOSE_BRACE, CLOSE_BRACKET):
            return self._close(frame), rest
        derivatives = tuple([self._nodes[slot.node].scalars for slot in frame.slots])
        return ParseState(frame, IN_ATOM, b"", derivatives), data

    def _with_other_slots(self, frame: Frame) -> Frame:
        """Gives the frame the slots for its next item, or for a member with an unlisted key."""
        slots: tuple[Slot, ...] = ()
        for alternative in frame.alternatives:
            slots += self.automata.other_slots(alternative)
        return frame._replace(slots=slots) if slots else frame

    def _end_key(self, position: ParseState) -> ParseState | None:
        frame, key = position.frame, position.text + b'"'
        keys, diverged = frame.unlisted_keys, frame.diverged
        if keys.size and key in keys:
            return None
        slots: list[Slot] = []
        if not position.is_respelled:
            for alternative in frame.alternatives:
                slots += self.automata.listed_slots(alternative, key)
        for slot, derivative in zip(frame.slots, position.derivatives, strict=True):
            if not derivative.derive(QUOTE).nullable:
                continue
            if position.is_respelled and key in self.reserved_keys(frame, slot):
                diverged = True
            else:
                slots.append(slot)
                keys = keys if key in keys else keys.plus(key)
        if not slots:
            return None
        histories = frame.histories and tuple(each.with_key(key) for each in frame.histories)
        frame = frame._replace(
            slots=tuple(slots), unlisted_keys=keys, histories=histories, diverged=diverged
        )
        return ParseState(frame, BEFORE_VALUE)

    def reserved_keys(self, frame: Frame, slot: Slot) -> SeenValues:
        """The listed keys that the slot's unlisted key must not equal, in any spelling."""
        owners = (each for each in frame.alternatives if slot in self.automata.other_slots(each))
        return SeenValues((self.automata.outgoing(each.state).reserved, b"") for each in owners)

    def _end_scalar(self, position: ParseState) -> ParseState | None:
        frame, is_string = position.frame, position.mode is IN_STRING
        slots, diverged = [], frame.diverged
        for slot, derivative in zip(frame.slots, position.derivatives, strict=True):
            if (derivative.derive(QUOTE) if is_string else derivative).nullable:
                slots.append(slot)
            elif not self._nodes[slot.node].scalars.lowerable:
                diverged = True
        histories = frame.histories
        if histories and slots:
            value = position.text + b'"' if is_string else canonical(position.text)
            histories = tuple([history.with_scalar(value) for history in histories])
        return self._after_value(frame, slots, histories, diverged)

    def _open(self, parent: Frame, is_object: bool) -> ParseState | None:
        alternatives = {
            Alternative(slot.node, start): None
            for slot in parent.slots
            for start in self._nodes[slot.node].containers
            if self._states[start].is_object == is_object
        }
        return self._push_frame(parent, tuple(alternatives)) if alternatives else None

    def _push_frame(self, parent: Frame, alternatives: tuple[Alternative, ...]) -> ParseState:
        is_object = self._states[alternatives[0].state].is_object
        is_unique, diverged, is_coupled = False, parent.diverged, parent.has_coupled_slots
        for alternative in alternatives:
            state = self._states[alternative.state]
            is_unique |= state.unique
            is_coupled |= self.automata.has_coupled_slots(alternative.state)
            # The grammar does not track a loose state's keys or their count, so it will keep
            # following an alternative that this parser drops.
            diverged |= state.is_loose and (len(alternatives) > 1 or state.high < inf)
        histories = tuple([history.opened(is_object) for history in parent.histories])
        frame = Frame(
            parent=parent,
            depth=parent.depth + 1,
            is_object=is_object,
            alternatives=alternatives,
            histories=(*histories, ItemHistory()) if is_unique else histories,
            diverged=diverged,
            has_coupled_slots=is_coupled,
        )
        return ParseState(frame if is_object else self._with_other_slots(frame), OPENED)

    def _close(self, frame: Frame) -> ParseState | None:
        parent = frame.parent
        assert parent
        finished = [each.node for each in frame.alternatives if self.automata.can_close(each)]
        slots = [slot for slot in parent.slots if slot.node in finished]
        histories = tuple([history.closed() for history in frame.histories if history.path])
        diverged = parent.diverged or (frame.diverged and len(parent.slots) > 1)
        return self._after_value(parent, slots, histories, diverged)

    def _after_value(
        self, frame: Frame, slots: list[Slot], histories: tuple[ItemHistory, ...], diverged: bool
    ) -> ParseState | None:
        """The position after a value that fits `slots`.

        If the value repeats an item, only the alternatives without `uniqueItems` go on.
        """
        alternatives = [slot.following for slot in slots]
        kept = []
        for history in histories:
            if updated := history.after_value():
                kept.append(updated)
            else:
                alternatives = [
                    each for each in alternatives if not self._states[each.state].unique
                ]
                diverged = True
        if not alternatives:
            return None
        frame = Frame(
            parent=frame.parent,
            depth=frame.depth,
            is_object=frame.is_object,
            alternatives=tuple(
                dict.fromkeys(alternatives) if len(alternatives) > 1 else alternatives
            ),
            unlisted_keys=frame.unlisted_keys,
            histories=tuple(kept),
            diverged=diverged,
            has_coupled_slots=frame.has_coupled_slots,
        )
        return ParseState(frame, AFTER_VALUE)


def _extend_lexeme(position: ParseState, content: bytes) -> ParseState:
    """Adds `content` to the current key or scalar. It must not end that, or split an escape."""
    frame, mode, text, derivatives, _, is_respelled = position
    characters, size = utf_8_decode(content, "strict", False)
    if derivatives != _FREE_STRING:
        derivatives = tuple([each.after(characters) for each in derivatives])
    if mode is IN_KEY or frame.histories:
        spelling = content[:size]
        if BACKSLASH in spelling:
            spelling = canonical(b'"' + spelling + b'"')[1:-1]
            is_respelled |= mode is IN_KEY and spelling != content[:size]
        text += spelling
    return ParseState(frame, mode, text, derivatives, content[size:], is_respelled)
