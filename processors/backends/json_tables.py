"""The backend for JSON mode: the JSON machine's masks, precomputed for one vocabulary."""

import numpy as np

from processors.backends.interface import BackendStatus
from processors.backends.json_machine import REFUSE, Configuration, json_machine
from processors.errors import MatchError
from processors.schema.layout import MAX_DEPTH, Whitespace
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

MAX_CACHED_MASKS = 4096


class JsonTables:
    """Splits the tokens that each control state may allow into two classes, as XGrammar does.

    A *context-independent* token is allowed whatever the stack holds. A *context-dependent* one has
    a bracket outside a string, so it must be run against the stack. There are few of those, and
    they reach only the top of the stack, so a mask is cached for each top that occurs.
    """

    def __init__(self, vocabulary: Vocabulary, whitespace: Whitespace) -> None:
        self.machine = machine = json_machine(whitespace)
        self.vocabulary = vocabulary
        texts = vocabulary.tokens
        transitions = np.array(machine.transitions, np.int16)
        lengths = np.array([len(text) for text in texts])
        starts = np.cumsum(lengths) - lengths
        data = np.frombuffer(b"".join(texts) + b"\0", np.uint8)
        by_first_byte = [np.flatnonzero((data[starts] == b) & (lengths > 0)) for b in range(256)]
        no_tokens = np.zeros(0, np.intp)
        self._context_independent: list[Mask] = []
        self._context_dependent: list[list[int]] = []
        for state, row in enumerate(transitions):
            # Run all tokens at once, byte by byte, until each ends, is refused, or needs the stack.
            first_bytes = np.flatnonzero(row != REFUSE)
            running = np.concatenate([no_tokens, *(by_first_byte[b] for b in first_bytes)])
            states = np.full(len(running), state)
            is_independent = np.zeros(vocabulary.size, np.bool_)
            dependent: list[int] = []
            offset = 0
            while len(running):
                states = transitions[states, data[starts[running] + offset]]
                offset += 1
                dependent += running[states < REFUSE].tolist()  # These push or pop.
                goes_on = (states >= 0) & (lengths[running] > offset)
                is_independent[running[(states >= 0) & ~goes_on]] = True
                running, states = running[goes_on], states[goes_on]
            is_independent[list(vocabulary.end_tokens)] = state == machine.done
            self._context_independent.append(bitmask.pack(is_independent))
            self._context_dependent.append(dependent)
        all_dependent = {token for tokens in self._context_dependent for token in tokens}
        bracket_counts = (sum(map(texts[token].count, b"[]{}")) for token in all_dependent)
        # One token can depend on at most this many levels at the top of the stack.
        self._visible_depth = 1 + max(bracket_counts, default=0)
        self._masks: dict[tuple[int, tuple[bool, ...], int], Mask] = {}

    def mask(self, configuration: Configuration) -> Mask:
        state, stack = configuration
        depth = self._visible_depth
        key = (state, stack[-depth:], min(MAX_DEPTH - len(stack), depth))
        mask = self._masks.get(key)
        if mask is None:
            if len(self._masks) >= MAX_CACHED_MASKS:
                self._masks.clear()
            mask = self._masks[key] = self._context_independent[state].copy()
            run, texts = self.machine.run, self.vocabulary.tokens
            dependent = self._context_dependent[state]
            bitmask.allow(mask, [token for token in dependent if run(configuration, texts[token])])
        return mask


class JsonMachineBackend:
    """The `Backend` for any JSON object. It never reports forced tokens."""

    def __init__(self, tables: JsonTables) -> None:
        self._tables = tables
        self._configurations = [tables.machine.start]  # one for the start, and one after each token
        self.tokens: list[int] = []

    def consume(self, tokens: list[int]) -> None:
        run, texts = self._tables.machine.run, self._tables.vocabulary.tokens
        for token in tokens:
            following = run(self._configurations[-1], texts[token])
            if following is None:
                raise MatchError(f"token {token} does not continue a JSON object")
            self._configurations.append(following)
        self.tokens += tokens

    def rollback(self, length: int) -> None:
        del self.tokens[length:], self._configurations[length + 1 :]

    def status(self) -> BackendStatus:
        is_done = self._configurations[-1].state == self._tables.machine.done
        return BackendStatus(is_whole=is_done, is_over=is_done)

    def fill(self, mask: Mask) -> None:
        mask[:] = self._tables.mask(self._configurations[-1])
