"""Selects the tokens that the grammar allows but that may be dead ends. Only those are tried."""

from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import is_free, stays_infinite, stays_large
from processors.document.parse_state import IN_ATOM, IN_KEY, IN_STRING, Frame, ParseState
from processors.document.safety import FEW_SEEN_VALUES
from processors.document.text_sets import SeenValues
from processors.regex.terms import NOTHING, RegexTerm
from processors.schema.graph.nodes import Graph
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.quotes import QUOTE
from processors.tokens.vocabulary import Vocabulary


class DeadEndCandidates:
    def __init__(self, parser: IncrementalParser, vocabulary: Vocabulary) -> None:
        self._parser, self._graph = parser, parser.grammar.graph
        self._vocabulary, self._kinds = vocabulary, vocabulary.cached(TokenKinds)
        # Whether the only rule to guard is that strings differ, where each has infinitely many
        # ways to end. Then only a token that completes a repeat can be a dead end.
        self.are_only_repeats = _guards_only_infinite_strings(self._graph)

    def completing_repeats(self, position: ParseState, mask: Mask) -> list[int]:
        """The candidates if `are_only_repeats`: tokens that may complete an earlier string."""
        kinds, frame = self._kinds, position.frame
        may_spell_listed_key = position.is_respelled or position.pending
        has_earlier = frame.unlisted_keys.size or frame.histories
        tokens: list[int] = []
        if position.mode is not IN_STRING and position.mode is not IN_KEY:
            if earlier := earlier_strings(frame):
                tokens = earlier.tokens_completing(b"", kinds.by_whole_string.get)
        elif position.text and frame.slots and (has_earlier or may_spell_listed_key):
            seen = (
                self._parser.known_strings(position) if may_spell_listed_key else position.earlier()
            )
            if position.in_escape and seen.count(position.text):
                return bitmask.tokens_in(mask & kinds.with_quote)
            tokens = seen.tokens_completing(
                position.text + position.pending, kinds.by_string_end.get
            )
        unindexed = kinds.unindexed.allowed_by(mask)
        if not tokens:
            return unindexed
        return [token for token in tokens if bitmask.has(mask, token)] + unindexed

    def outside_string(self, position: ParseState, mask: Mask) -> list[int]:
        """Every allowed token, except those that only open a string with no dead ends."""
        tokens = mask & ~self._kinds.ends
        if position.mode is not IN_ATOM and (mask & self._kinds.opening_string).any():
            opened = self._parser.parse(position, b'"')
            if opened and opened.in_string and self.content_is_harmless(opened):
                tokens &= ~self._kinds.opening_string
        return bitmask.tokens_in(tokens)

    def content_is_harmless(self, position: ParseState) -> bool:
        """Whether no token that stays inside this string can be a dead end."""
        frame, derivatives = position.frame, position.derivatives
        if frame.has_coupled_slots:
            return False
        if any(map(is_free, derivatives)):
            return True
        if frame.diverged:
            return False
        if position.mode is IN_KEY:
            states = (self._graph.states[alternative.state] for alternative in frame.alternatives)
            if frame.may_repeat or any(state.is_loose for state in states):
                return False
        elif not frame.histories:
            return True
        finite = [each for each in derivatives if each is not NOTHING and not stays_infinite(each)]
        if not finite:
            return True
        known = self._parser.known_strings(position)
        # It is cheaper to try the tokens that lead towards them than to count.
        if known.count(position.text) <= FEW_SEEN_VALUES:
            return False
        return all(stays_large(each, known.max_bytes - len(position.text)) for each in finite)

    def towards_known_strings(self, position: ParseState, mask: Mask) -> list[int]:
        """The tokens that stay inside a string and may keep it a prefix of a known string."""
        kinds, known = self._kinds, self._parser.known_strings(position)
        if not position.text or not known.count(position.text):
            return []
        if position.in_escape and position.pending != b"\\":
            return bitmask.tokens_in(mask)
        escapes = kinds.with_optional_escape
        if position.pending:
            escapes = escapes | kinds.continuing_optional_escape
        tokens = known.tokens_along(
            position.text + position.pending, self._vocabulary.tokens_equal_to
        )
        tokens = [token for token in tokens if bitmask.has(mask, token)]
        return tokens + bitmask.tokens_in(mask & (escapes | kinds.ending_in_backslash))


def earlier_strings(innermost: Frame) -> SeenValues | None:
    """The keys and items of every open container, since a token may close some and go on."""
    sources = [(history.facts, history.value_label) for history in innermost.histories]
    frame: Frame | None = innermost
    while frame:
        if frame.unlisted_keys.size:
            sources.append((frame.unlisted_keys, b""))
        frame = frame.parent
    return SeenValues(sources) if sources else None


def _guards_only_infinite_strings(graph: Graph) -> bool:
    def is_infinite_string(term: RegexTerm) -> bool:
        starts = [code for code in term.class_starts if term.derive(code) is not NOTHING]
        return starts == [QUOTE] and stays_infinite(term.derive(QUOTE))

    if not all(node.scalars.lowerable for node in graph.nodes):
        return False
    for state in graph.states:
        if state.is_loose:
            return False
        for edge in state.edges:
            scalars, containers = graph.nodes[edge.value]
            if state.unique and (containers or not is_infinite_string(scalars)):
                return False
            if edge.key and edge.has_unlisted_key and not is_infinite_string(edge.key):
                return False
    return True
