"""Which of the tokens that the grammar allows could be dead ends. The others need no trial."""

from processors.document.incremental_parser import IncrementalParser
from processors.document.languages import is_endless, is_free, stays_plentiful
from processors.document.parse_state import IN_ATOM, IN_KEY, IN_STRING, Frame, ParseState
from processors.document.safety import FEW
from processors.document.text_sets import SeenValues
from processors.regex.terms import NOTHING, RegexTerm
from processors.schema.graph.nodes import Graph
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.kinds import TokenKinds
from processors.tokens.quotes import QUOTE
from processors.tokens.vocabulary import Vocabulary


class DeadEndCandidates:
    def __init__(self, walker: IncrementalParser, vocabulary: Vocabulary) -> None:
        self._walker, self._graph = walker, walker.grammar.graph
        self._vocabulary, self._kinds = vocabulary, vocabulary.table(TokenKinds)
        self.are_only_repeats = _guards_only_endless_strings(self._graph)

    def repeats(self, position: ParseState, mask: Mask) -> list[int]:
        """Enough where all that must differ are endless strings: the tokens that finish one."""
        kinds, frame = self._kinds, position.frame
        is_odd = position.is_respelled or position.pending  # it may yet spell a listed key
        tokens: list[int] = []
        if position.mode is not IN_STRING and position.mode is not IN_KEY:
            if earlier := earlier_strings(frame):
                tokens = earlier.tokens_completing(b"", kinds.holding.get)
        elif position.text and frame.slots and (frame.keys.size or frame.histories or is_odd):
            taken = self._walker.known(position) if is_odd else position.earlier()
            if position.in_escape and taken.count(position.text):
                return bitmask.tokens_in(mask & kinds.quoting)
            tokens = taken.tokens_completing(position.text + position.pending, kinds.finishing.get)
        intricate = kinds.intricate.within(mask)
        return [t for t in tokens if bitmask.has(mask, t)] + intricate if tokens else intricate

    def between_strings(self, position: ParseState, mask: Mask) -> list[int]:
        """Every token, but for those that only start a string that cannot go wrong."""
        tokens = mask & ~self._kinds.ends
        if position.mode is not IN_ATOM and (mask & self._kinds.opening).any():
            opened = self._walker.walk(position, b'"')
            if opened and opened.in_string and self.content_is_harmless(opened):
                tokens &= ~self._kinds.opening
        return bitmask.tokens_in(tokens)

    def content_is_harmless(self, position: ParseState) -> bool:
        """Whether no token that stays inside this string can be a dead end."""
        frame, rests = position.frame, position.rests
        if frame.entangled:
            return False
        if any(map(is_free, rests)):
            return True
        if frame.diverged:
            return False
        if position.mode is IN_KEY:
            states = (self._graph.states[reading.state] for reading in frame.readings)
            if frame.may_repeat or any(state.is_loose for state in states):
                return False
        elif not frame.histories:
            return True
        finite = [rest for rest in rests if rest is not NOTHING and not is_endless(rest)]
        if not finite:
            return True
        known = self._walker.known(position)
        if known.count(position.text) <= FEW:  # trying their leads is cheaper than counting
            return False
        return all(stays_plentiful(rest, known.longest - len(position.text)) for rest in finite)

    def leads(self, position: ParseState, mask: Mask) -> list[int]:
        """The tokens that stay inside a string and may keep it on the way to a known one."""
        kinds, known = self._kinds, self._walker.known(position)
        if not position.text or not known.count(position.text):
            return []
        if position.in_escape and position.pending != b"\\":
            return bitmask.tokens_in(mask)
        escapes = kinds.respelling | kinds.after_backslash if position.pending else kinds.respelling
        tokens = known.tokens_along(position.text + position.pending, self._vocabulary.spelled)
        tokens = [token for token in tokens if bitmask.has(mask, token)]
        return tokens + bitmask.tokens_in(mask & (escapes | kinds.ending_in_backslash))


def earlier_strings(innermost: Frame) -> SeenValues | None:
    """The keys and items of every open container, for a token may close some and go on."""
    sources = [(history.facts, history.value_label) for history in innermost.histories]
    frame: Frame | None = innermost
    while frame:
        if frame.keys.size:
            sources.append((frame.keys, b""))
        frame = frame.parent
    return SeenValues(sources) if sources else None


def _guards_only_endless_strings(graph: Graph) -> bool:
    def is_endless_string(term: RegexTerm) -> bool:
        starts = [code for code in term.cuts if term.derive(code) is not NOTHING]
        return starts == [QUOTE] and is_endless(term.derive(QUOTE))

    if not all(node.scalars.lowerable for node in graph.nodes):
        return False
    for state in graph.states:
        if state.is_loose:
            return False
        for edge in state.edges:
            scalars, containers = graph.nodes[edge.value]
            if state.unique and (containers or not is_endless_string(scalars)):
                return False
            if edge.key and edge.has_unlisted_key and not is_endless_string(edge.key):
                return False
    return True
