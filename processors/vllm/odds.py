"""Log probabilities beside jumps. vLLM expects some for each token, and a skipped one has none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from vllm.v1.outputs import LogprobsLists

from processors.reply.tokens import TokenLogprobs

SKIPPED = 1.0  # no log probability is above 0


def padded(given: LogprobsLists, tokens: Sequence[int], sampled: range) -> LogprobsLists:
    """The first rows of `given` belong to the `sampled` places. Any others are not this reply's."""
    ids = np.repeat(np.array(tokens, np.int32)[:, None], given.logprobs.shape[1], axis=1)
    whole = LogprobsLists(ids, np.full(ids.shape, SKIPPED, np.float32), np.ones(len(ids), np.int32))
    for target, source in zip(whole[:3], given[:3], strict=True):
        target[sampled.start : sampled.stop] = source[: len(sampled)]
    return whole


def odds_of(token: int, entries: Mapping[int, Any], top: int) -> TokenLogprobs | None:
    """From the entries that vLLM's front end has made for one token."""
    if entries[token].logprob == SKIPPED:
        return None
    ranked = sorted(entries, key=lambda each: entries[each].rank)[:top]
    return TokenLogprobs(
        entries[token].logprob, tuple((each, entries[each].logprob) for each in ranked)
    )
