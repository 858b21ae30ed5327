"""The scheduler's state for one request: it follows the sampled tokens, and gives the masks."""

import logging
import traceback
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

from processors.backends.interface import WorkLimitError
from processors.backends.metering import BackendMeter, MeteredBackend
from processors.constraint import Constraint
from processors.errors import MatchError
from processors.masking.token_mask import MaskPool, TokenMask
from processors.reply.matcher import ReplyMatcher
from processors.reply.params import ReplyParams
from processors.reply.rule_watch import RuleWatch
from processors.reply.token_bans import TokenBans
from processors.reply.tokens import REFUSED, TokenReport
from processors.tokens.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


class RequestGrammarState:
    """Owns a request's only matcher in the engine.

    No method raises, because that would kill the engine. After a failure, the masks allow only an
    end token.

    `tokens` may be ahead of vLLM's request by a run of forced tokens. The request then jumps over
    that run, or is masked to it. So the methods are told the `length` of the request's own output.
    """

    def __init__(
        self,
        params: ReplyParams,
        lookup: Callable[[str], Any],
        vocabulary: Vocabulary,
        meter: BackendMeter | None = None,
    ) -> None:
        """`lookup` gives the `Constraint` or the `TokenBans` that was loaded under a handle."""
        self.params, self._vocabulary, self._pool = params, vocabulary, vocabulary.cached(MaskPool)
        self.tokens = list(params.output)
        self.reports: dict[int, TokenReport] = {}  # by the token's index, until they are sent
        self.is_over = False  # The reply needs no token after `tokens`.
        self.has_crashed = False  # It has failed by a fault of ours, and not at a limit.
        self.exceeded_limit: str | None = None
        self.watch: RuleWatch | None = None
        self._meter = meter
        self._bans: TokenBans | None = None
        self._matcher: ReplyMatcher | None = None
        try:
            self._bans = lookup(params.bans) if params.bans else None
            constraints = {key: _with_meter(lookup(key), meter) for key in params.structure.keys}
            matcher = ReplyMatcher(
                params.structure,
                constraints,
                vocabulary,
                shows_special_tokens=params.shows_special_tokens,
                watches_rules=params.watches_rules,
            )
            for token in params.output:
                matcher.advance(token)
            self._matcher = matcher
            for token in params.forced:
                self._advance(token)
            if params.watches_rules:
                self.watch = RuleWatch(matcher, params.rewrite_index)
        except Exception as error:
            self._fail(error)

    def follow(
        self, length: int, sampled: Sequence[int], measured: list[list[float]] | None = None
    ) -> None:
        """Takes the tokens that were sampled after the first `length`, up to the reply's end.

        Each row of `measured` starts with the model's first choice at that token.
        """
        tokens = self.tokens
        for row, token in enumerate(sampled):
            if length < len(tokens):
                if tokens[length] != token:  # This happens if all the logits of a row are NaN.
                    del tokens[length:]
                    self._refuse(token)
                    return
            elif self.is_over:
                return
            elif not self._advance(token, int(measured[row][0]) if measured else token):
                self._refuse(token)
                return
            length += 1

    def run_ahead(self, limit: int) -> None:
        """Follows the tokens that the masks would force one by one, up to `limit` tokens in all."""
        while self._matcher and (run := self._matcher.forced()) and len(self.tokens) < limit:
            for token in run[: limit - len(self.tokens)]:
                if not self._advance(token):
                    return

    def masks(self, length: int, drafts: Sequence[int] = ()) -> list[TokenMask]:
        """Returns the mask for the next token, and then the mask after each draft token.

        The list stops at a draft that is masked: it will be rejected, and the later rows go unused.
        """
        forced, masks = self.tokens[length : length + len(drafts) + 1], []
        for index, token in enumerate(forced):
            masks.append(self._pool.single(token))
            if index == len(drafts) or drafts[index] != token:
                return masks
        masks.append(self._next_mask())
        if len(masks) <= len(drafts):
            masks += self._masks_after_drafts(masks[-1], drafts[len(forced) :])
        return masks

    def with_bans(
        self, masks: list[TokenMask], length: int, drafts: Sequence[int]
    ) -> list[TokenMask]:
        """Narrows the result of `masks` by the request's `TokenBans`, for the sampler."""
        if self._bans is None:
            return masks
        tail = self.tokens[max(0, length - self._bans.lookback_tokens) : length]
        return [
            self._bans.narrow(mask, [*tail, *drafts[:index]]) for index, mask in enumerate(masks)
        ]

    def _next_mask(self) -> TokenMask:
        if self._matcher:
            try:
                if not (mask := self._matcher.mask()).is_empty:
                    return mask
                raise MatchError("no token is allowed")
            except Exception as error:
                self._fail(error)
        return self._pool.end_tokens

    def _masks_after_drafts(self, mask: TokenMask, drafts: Sequence[int]) -> list[TokenMask]:
        """Follows the drafts and goes back. A failure here counts only if its draft is accepted."""
        matcher, masks = self._matcher, []
        if matcher is None:
            return []
        restore = matcher.checkpoint()
        try:
            for token in drafts:
                if not (0 <= token < self._vocabulary.size and mask.allows(token)):
                    break
                matcher.advance(token)
                mask = matcher.mask()
                masks.append(self._pool.end_tokens if mask.is_empty else mask)
        except Exception:
            masks.append(self._pool.end_tokens)
        restore()
        return masks

    def _advance(self, token: int, first_choice: int | None = None) -> bool:
        """Gives the matcher a token. Returns False if it fails on it, or has failed before."""
        matcher, watch, index = self._matcher, self.watch, len(self.tokens)
        if matcher is None:
            return False
        try:
            document = matcher.document
            if watch and document and (first_choice != token or index == watch.rewrite_index):
                watch.before_token(index, document, first_choice)
            if self.params.wants_reports:
                self.reports[index] = matcher.advance_and_report(token)
            else:
                matcher.advance(token)
            if watch and document:
                watch.after_token(index, document)
        except Exception as error:
            self._fail(error)
            return False
        self.tokens.append(token)
        self.is_over = matcher.is_over
        return True

    def _refuse(self, token: int) -> None:
        """Ends the reply at a token that the masks did not allow."""
        self.reports[len(self.tokens)] = REFUSED
        self.tokens.append(token)
        self._matcher, self.is_over = None, True

    def _fail(self, error: Exception) -> None:
        """Drops the matcher. The log omits the error's message, which may quote a client's text."""
        self._matcher, name = None, self.params.name
        if isinstance(error, WorkLimitError):
            self.exceeded_limit = str(error)
            if self._meter:
                self._meter.exceeded_limit = self.exceeded_limit
        if isinstance(error, MatchError):
            logger.warning("Ending the reply %s, whose grammar cannot go on.", name)
            return
        self.has_crashed = True
        frames = "".join(traceback.format_tb(error.__traceback__))
        logger.error("Ending the reply %s after a %s:\n%s", name, type(error).__name__, frames)


def _with_meter(constraint: Constraint, meter: BackendMeter | None) -> Constraint:
    """Returns a copy whose parser's work is charged to `meter`. It shares the tables of states."""
    if meter is None or constraint.grammar.is_closable:  # Only a client's own rules need a meter.
        return constraint
    metered = copy(constraint)
    metered.new_backend = partial(MeteredBackend, constraint.new_backend, meter)
    return metered
