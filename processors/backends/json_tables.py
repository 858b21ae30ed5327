"""The JSON machine's masks, tabulated for one vocabulary."""

import numpy as np

from processors.backends.interface import Status
from processors.backends.json_machine import REFUSE, Configuration, json_machine
from processors.errors import MatchError
from processors.schema.layout import MAX_DEPTH, Whitespace
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask
from processors.tokens.vocabulary import Vocabulary

MAX_REMEMBERED = 4096  # masks


class JsonTables:
    """For each state: the tokens that pass whatever the stack holds, and those that depend on it.

    The second kind are the few with a bracket outside a string. They see only the top of the
    stack, so their verdicts are kept for each top that turns up.
    """

    def __init__(self, vocabulary: Vocabulary, whitespace: Whitespace) -> None:
        self.machine = machine = json_machine(whitespace)
        self.vocabulary = vocabulary
        tokens = vocabulary.tokens
        table = np.array(machine.table, np.int16)
        lengths = np.array([len(text) for text in tokens])
        starts = np.cumsum(lengths) - lengths
        data = np.frombuffer(b"".join(tokens) + b"\0", np.uint8)
        by_first = [np.flatnonzero((data[starts] == b) & (lengths > 0)) for b in range(256)]
        self._free: list[Mask] = []
        self._bracketed: list[list[int]] = []
        for state, row in enumerate(table):
            alive = np.concatenate(
                [by_first[0][:0], *(by_first[b] for b in np.flatnonzero(row != REFUSE))]
            )
            states = np.full(len(alive), state)
            free = np.zeros(vocabulary.size, np.bool_)
            bracketed: list[int] = []
            offset = 0
            while len(alive):
                states = table[states, data[starts[alive] + offset]]
                offset += 1
                bracketed += alive[states < REFUSE].tolist()
                going = (states >= 0) & (lengths[alive] > offset)
                free[alive[(states >= 0) & ~going]] = True
                alive, states = alive[going], states[going]
            free[list(vocabulary.end_tokens)] = state == machine.done
            self._free.append(bitmask.pack(free))
            self._bracketed.append(bracketed)
        nested = {token for each in self._bracketed for token in each}
        self._sight = 1 + max((sum(map(tokens[t].count, b"[]{}")) for t in nested), default=0)
        self._masks: dict[tuple[int, tuple[bool, ...], int], Mask] = {}

    def mask(self, configuration: Configuration) -> Mask:
        state, stack = configuration
        key = (state, stack[-self._sight :], min(MAX_DEPTH - len(stack), self._sight))
        mask = self._masks.get(key)
        if mask is None:
            if len(self._masks) >= MAX_REMEMBERED:
                self._masks.clear()
            mask = self._masks[key] = self._free[state].copy()
            run, tokens = self.machine.run, self.vocabulary.tokens
            bitmask.allow(
                mask, [t for t in self._bracketed[state] if run(configuration, tokens[t])]
            )
        return mask


class JsonMachineBackend:
    """The backend for any JSON object. It forces no tokens."""

    def __init__(self, tables: JsonTables) -> None:
        self._tables = tables
        self._configurations = [tables.machine.start]  # at the start, and after each token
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

    def status(self) -> Status:
        is_done = self._configurations[-1].state == self._tables.machine.done
        return Status(is_whole=is_done, is_over=is_done)

    def fill(self, mask: Mask) -> None:
        mask[:] = self._tables.mask(self._configurations[-1])
