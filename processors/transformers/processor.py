"""The logits processor that masks the scores at each step of transformers' `generate`."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

from processors.matcher import Matcher
from processors.transformers.conflict_log import ConflictLog
from processors.transformers.rows import Rows


class SchemaLogitsProcessor:
    """Serves one model, and one `generate` call at a time. `logits_processor` makes it."""

    def __init__(
        self,
        new_matcher: Callable[[], Matcher],
        parse: Callable[[str], Any],
        conflict_log: ConflictLog | None,
    ) -> None:
        self._new_matcher, self._parse, self._conflict_log = new_matcher, parse, conflict_log
        self.checked_after = new_matcher().constraint.checked_after
        self._width: int | None = None
        self._prompts: torch.Tensor | None = None
        self._rows = Rows(new_matcher, 0)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Returns a masked copy of `scores`, because `generate` may use the original again."""
        width = scores.shape[-1]
        if self._width not in (None, width):
            raise ValueError(
                f"got logits for {self._width} tokens and then for {width}: a processor serves one "
                "model, and an assistant model must have the same vocabulary"
            )
        self._width = width
        if not self._follow_same_call(input_ids):
            self._prompts, self._rows = input_ids.clone(), Rows(self._new_matcher, len(input_ids))
            if self._conflict_log:
                self._conflict_log.start_call(input_ids.tolist())
        if self._conflict_log:
            probabilities, first_choices = scores.float().softmax(dim=-1).max(dim=-1)
            self._conflict_log.record(
                self._rows.rows, first_choices.tolist(), probabilities.tolist()
            )
        banned = torch.from_numpy(~self._rows.allowed(width)).to(scores.device)
        masked = scores.masked_fill(banned, -torch.inf)
        # Options such as `min_new_tokens` apply first, and may have banned all that we allow. The
        # tokens that we allow are then made equally likely.
        has_no_token_left = masked.amax(dim=-1, keepdim=True) <= torch.finfo(scores.dtype).min
        return masked.masked_fill_(has_no_token_left & ~banned, 0)

    def parse(self, text: str) -> Any:
        """Runs the final check. Returns the value or an instance, or raises DocumentError."""
        value = self._parse(text)
        if self._conflict_log:
            self._conflict_log.check(text)
        return value

    # `generate` takes a list of processors, and this one can stand for a list of itself.
    def __iter__(self) -> Iterator[Self]:
        yield self

    def __len__(self) -> int:
        return 1

    def _follow_same_call(self, input_ids: torch.Tensor) -> bool:
        """Advances the rows. Returns False at a new call, which `generate` does not announce."""
        if self._prompts is None:
            return False
        length = self._prompts.shape[1]
        if not torch.equal(input_ids[:, :length], self._prompts.to(input_ids.device)):
            return False
        return self._rows.follow(input_ids[:, length:].tolist())
