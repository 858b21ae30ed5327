"""Random walks through the masks that favour tokens of many structural steps, such as `"}],`."""

import time
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from processors import Constraint, MatchError, Vocabulary
from processors.document.endings import EndingSearch


@dataclass
class Walk:
    """One document. `steps` has the CPU seconds of each mask with its advance."""

    constraint: Constraint
    budget: int | None
    random: np.random.Generator
    steps: list[float] = field(default_factory=list)
    text: bytes = b""

    def run(self, length: int) -> str:
        """After `length` random tokens it heads for the end, still through the masks.

        Raises MatchError at an empty mask, or where there is no end to head for.
        """
        vocabulary = self.constraint.vocabulary
        matcher = self.constraint.start(self.budget)
        rest: bytes | None = None
        for count in range(self.budget or 10**6):
            started = time.process_time()
            allowed = matcher.allowed()
            masking = time.process_time() - started
            if not allowed.any():
                raise MatchError("no token is allowed")
            if count >= length and rest is None:
                ending = EndingSearch(self.constraint.walker).ending(matcher.position)
                if ending is None:
                    raise MatchError("the document has no ending")
                rest = ending.text
            token = self._draw(allowed) if rest is None else self._follow(allowed, rest)
            started = time.process_time()
            matcher.advance(token)
            self.steps.append(masking + time.process_time() - started)
            self.text += vocabulary.tokens[token]
            if rest is not None:  # a forced token may run ahead of the ending
                is_on_course = rest.startswith(vocabulary.tokens[token])
                rest = rest[len(vocabulary.tokens[token]) :] if is_on_course else None
            if matcher.is_over:
                break
        if not matcher.is_whole:
            raise MatchError("the document is not whole")
        return self.text.decode()

    def _draw(self, allowed: NDArray[np.bool_]) -> int:
        """Two in five tokens have the most punctuation on offer, or nearly, and one is a byte."""
        punctuation, lengths = self.constraint.vocabulary.table(_features)
        choices, dice = allowed.nonzero()[0], self.random.random()
        if dice < 0.4:
            marks = punctuation[choices]
            choices = choices[marks >= min(marks.max(), self.random.integers(1, 4))]
        elif dice < 0.6:
            choices = choices[lengths[choices] == lengths[choices].min()]
        return int(choices[self.random.integers(len(choices))])

    def _follow(self, allowed: NDArray[np.bool_], rest: bytes) -> int:
        vocabulary = self.constraint.vocabulary
        wanted = vocabulary.prefixes(rest) if rest else vocabulary.end_tokens
        return next((t for t in reversed(wanted) if allowed[t]), int(allowed.argmax()))


def _features(vocabulary: Vocabulary) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
    """For each token: its marks of punctuation, if it starts with one, and its length."""
    marks = b'",:[]{}'
    punctuation = [
        sum(map(text.count, marks)) if text.lstrip()[:1] in marks else 0
        for text in vocabulary.tokens
    ]
    return np.array(punctuation), np.array([len(text) for text in vocabulary.tokens])
