"""A reply's tokens, with all that the scheduler reports of each. They cross from it as data."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from processors.alteration.conflicts import ConflictKind
from processors.reply.structure import Label

Piece = tuple[Label, bytes]
Completeness = Literal[
    "owes_document",  # ending here would break a document off, or leave a needed one out
    "open",  # no document is owed, and the reply goes on
    "whole",  # nothing but closing markers is missing
    "over",  # only an end token could follow
]


class DocumentSpan(NamedTuple):
    """The tokens of one of a reply's documents."""

    label: Label
    key: str  # of its grammar
    start: int
    end: int | None  # None while it is in progress


class Progress(NamedTuple):
    """Where a reply stands in its structure."""

    labels: tuple[Label, ...]  # what the next token may be part of
    completeness: Completeness
    documents: tuple[DocumentSpan, ...]


class TokenReport(NamedTuple):
    """What the matcher found when it took a token."""

    pieces: Sequence[Piece]  # the text that the token settles
    held: Sequence[Piece] = ()  # the text that is not settled yet, and that ending here would add
    is_forced: bool = False  # it is in the reply's document, and the model had no other choice
    progress: Progress | None = None  # after the token, if that has changed
    is_refused: bool = False  # the matcher has not taken it, or has met a limit. The reply ends


REFUSED = TokenReport((), is_refused=True)


class TokenLogprobs(NamedTuple):
    """Log probabilities from before the masks."""

    chosen: float
    top: tuple[tuple[int, float], ...]  # the likeliest tokens, from the first choice down
    masked: tuple[int, ...] = ()  # those of them that the mask did not allow


class MaskEffect(NamedTuple):
    """What the mask did to the model's distribution, before any penalty or bias."""

    first_choice: int
    is_first_choice_masked: bool
    removed_probability: float


class SampledToken(NamedTuple):
    token: int
    report: TokenReport
    logprobs: TokenLogprobs | None = None  # None if the token skipped the model, or nobody asked
    mask_effect: MaskEffect | None = None  # likewise
    took_step: bool = True
    is_ours: bool = False  # a revision wrote it


class Conflict(NamedTuple):
    """A rule masked the model's first choice. Places count the reply's tokens."""

    kind: ConflictKind
    first_choice: int | None  # None for a value that was written again, and met no conflict
    start: int  # of the tokens that were held back with it
    place: int
    end: int  # after the token that ends the value, or after `place` in an array
    document: DocumentSpan
    document_number: int  # among the reply's


class ReplyUpdate(NamedTuple):
    """What the scheduler tells the replica of one reply, beside vLLM's own output."""

    tokens: list[SampledToken]  # the new ones, if the reply's parameters ask for reports
    skipped_steps: int  # so far, by jumps
    exceeded_limit: str | None = None  # the limit on the parser's work that has ended the reply
    conflicts: tuple[Conflict, ...] = ()  # the new ones, if the reply's rules are watched
