"""Random walks through the masks. They favour tokens with much punctuation, such as `"}],`."""

import time
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from processors import Constraint, MatchError, Vocabulary
from processors.document.endings import EndingSearch


@dataclass
class Walk:
    """Writes one random document. `step_seconds` has the CPU time of each mask and advance."""

    constraint: Constraint
    budget: int | None
    random: np.random.Generator
    step_seconds: list[float] = field(default_factory=list)
    text: bytes = b""

    def run(self, length: int) -> str:
        """Draws `length` random tokens, and then follows an ending, still through the masks.

        Raises MatchError at an empty mask, or at a position that has no ending.
        """
        vocabulary = self.constraint.vocabulary
        matcher = self.constraint.start(self.budget)
        ending_text: bytes | None = None
        for count in range(self.budget or 10**6):
            started = time.process_time()
            allowed = matcher.allowed()
            mask_seconds = time.process_time() - started
            if not allowed.any():
                raise MatchError("no token is allowed")
            if count >= length and ending_text is None:
                ending = EndingSearch(self.constraint.parser).ending(matcher.position)
                if ending is None:
                    raise MatchError("the document has no ending")
                ending_text = ending.text
            token = (
                self._draw(allowed) if ending_text is None else self._follow(allowed, ending_text)
            )
            started = time.process_time()
            matcher.advance(token)
            self.step_seconds.append(mask_seconds + time.process_time() - started)
            self.text += vocabulary.tokens[token]
            # A forced token may leave the ending, which is then searched for again.
            if ending_text is not None:
                is_on_course = ending_text.startswith(vocabulary.tokens[token])
                ending_text = ending_text[len(vocabulary.tokens[token]) :] if is_on_course else None
            if matcher.is_over:
                break
        if not matcher.is_whole:
            raise MatchError("the document is not whole")
        return self.text.decode()

    def _draw(self, allowed: NDArray[np.bool_]) -> int:
        """Draws from the tokens with much punctuation 40% of the time, and the shortest 20%."""
        punctuation, lengths = self.constraint.vocabulary.cached(_token_features)
        choices, roll = allowed.nonzero()[0], self.random.random()
        if roll < 0.4:
            marks = punctuation[choices]
            choices = choices[marks >= min(marks.max(), self.random.integers(1, 4))]
        elif roll < 0.6:
            choices = choices[lengths[choices] == lengths[choices].min()]
        return int(choices[self.random.integers(len(choices))])

    def _follow(self, allowed: NDArray[np.bool_], ending_text: bytes) -> int:
        """The longest allowed token that starts `ending_text`, or else any allowed token."""
        vocabulary = self.constraint.vocabulary
        wanted = vocabulary.prefixes(ending_text) if ending_text else vocabulary.end_tokens
        return next((t for t in reversed(wanted) if allowed[t]), int(allowed.argmax()))


def _token_features(vocabulary: Vocabulary) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
    """Each token's count of punctuation, which is 0 unless it starts with some, and its length."""
    marks = b'",:[]{}'
    punctuation = [
        sum(map(text.count, marks)) if text.lstrip()[:1] in marks else 0
        for text in vocabulary.tokens
    ]
    return np.array(punctuation), np.array([len(text) for text in vocabulary.tokens])
