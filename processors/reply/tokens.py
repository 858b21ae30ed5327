"""What the scheduler reports of a reply's tokens. It is plain data, sent to the replica."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from processors.alteration.conflicts import ConflictKind
from processors.reply.structure import Label

Piece = tuple[Label, bytes]  # some of the reply's text, with the label of its segment
Completeness = Literal[
    "owes_document",  # Ending here would cut a document short, or leave out a needed one.
    "open",  # No document is owed, and the reply goes on.
    "whole",  # Nothing but closing markers is missing.
    "over",  # Only an end token could follow.
]


class DocumentSpan(NamedTuple):
    """The range of a reply's tokens that one of its documents takes."""

    label: Label
    key: str  # the key of the document's grammar
    start: int
    end: int | None  # None while the document is in progress


class Progress(NamedTuple):
    """Where a reply stands in its structure."""

    labels: tuple[Label, ...]  # those of the segments that the next token may belong to
    completeness: Completeness
    documents: tuple[DocumentSpan, ...]


class TokenReport(NamedTuple):
    """What the reply's matcher found when it took a token."""

    pieces: Sequence[Piece]  # the text that this token has made final
    held: Sequence[Piece] = ()  # the text that is not final yet, and that ending here would add
    is_forced: bool = False  # The token is in the reply's document, and was the only one allowed.
    progress: Progress | None = None  # the progress after the token, or None if it is unchanged
    is_refused: bool = False  # The matcher has refused the token or met a limit, so the reply ends.


REFUSED = TokenReport((), is_refused=True)


class TokenLogprobs(NamedTuple):
    """The model's log probabilities at one step, from before the mask was applied."""

    chosen: float
    top: tuple[tuple[int, float], ...]  # the likeliest tokens, from the first choice down
    masked: tuple[int, ...] = ()  # the tokens of `top` that the mask did not allow


class MaskEffect(NamedTuple):
    """What the mask did to the model's distribution, before any penalty or bias."""

    first_choice: int
    is_first_choice_masked: bool
    removed_probability: float


class SampledToken(NamedTuple):
    """One token of a reply, with all that is known of it."""

    token: int
    report: TokenReport
    # These two are None if the token took no step, or if the request does not need them.
    logprobs: TokenLogprobs | None = None
    mask_effect: MaskEffect | None = None
    took_step: bool = True  # False if the token was appended without a forward pass
    is_ours: bool = False  # True if `Backtracker` wrote it in place of the model's text
    # If a backtrack has kept only the start of a sampled token, the token in which that start now
    # ends has the sampled one's log probability here.
    split_logprob: float | None = None


class Conflict(NamedTuple):
    """A step at which a rule masked the model's first choice. Indices count the reply's tokens."""

    kind: ConflictKind
    first_choice: int | None  # None for a value that was written again, and met no conflict
    start: int  # the index of the first token that was held back with the conflict
    token_index: int  # the index of the token that was sampled instead of the first choice
    end: (
        int  # the index after the token that ends the value. For an array, it is `token_index + 1`.
    )
    document: DocumentSpan
    document_number: int  # that document's index among the reply's documents
    is_repeated: bool = False  # A later first choice was masked too, before the value ended.


class ReplyUpdate(NamedTuple):
    """What the scheduler tells the replica of one reply, beside vLLM's own output."""

    tokens: list[SampledToken]  # the new tokens, if the reply's parameters ask for reports
    skipped_steps: int  # how many steps jumps have saved so far
    exceeded_limit: str | None = None  # the limit on the parser's work that has ended the reply
    conflicts: tuple[Conflict, ...] = ()  # the new conflicts, if the reply's rules are watched
