"""What the scheduler tells the workers in a step: a mask id for each row, and the new masks."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from processors.masking.token_mask import TokenMask
from processors.tokens.bitmask import Mask

# A mask id from 0 up is a row of the device's buffer. The others need no bits.
NO_MASK = -1
ONLY_TOKEN = -2  # the id `ONLY_TOKEN - token` allows that token alone

SPARE_MASKS = 2048  # that a device keeps beyond one step's: 39 MB for 152,000 tokens


class StepMasks(NamedTuple):
    request_ids: list[str]
    mask_ids: NDArray[np.int32]  # [requests, 1 + drafts]
    measured: list[int]  # the requests, by index, that want to know what their masks removed
    new_ids: list[int]
    new_masks: Mask  # [new ids, words]


class BatchShape(NamedTuple):
    """The scheduler and the workers size their buffers by it."""

    max_requests: int
    rows_per_request: int  # of logits: one, and one more for each draft token
    vocabulary_size: int

    @property
    def words(self) -> int:
        return -(-self.vocabulary_size // 32)

    @property
    def max_masks(self) -> int:
        return self.max_requests * self.rows_per_request + SPARE_MASKS


class MaskIds:
    """The scheduler's record of the masks that the workers hold.

    A new mask takes the id of the least recently used. No row of the same step can have that one,
    for the buffer has room for a whole step's masks.
    """

    def __init__(self, shape: BatchShape) -> None:
        self._shape = shape
        self._ids: OrderedDict[TokenMask, int] = OrderedDict()

    def encode(
        self, request_ids: list[str], masks: Sequence[Sequence[TokenMask]], measured: list[int]
    ) -> StepMasks:
        """`masks` has each request's first rows. Every result must reach the workers, in order."""
        ids, width = self._ids, self._shape.rows_per_request
        flat = [NO_MASK] * (len(masks) * width)
        new: list[TokenMask] = []
        for index, rows in enumerate(masks):
            for place, mask in enumerate(rows, index * width):
                if mask.only_token is not None:
                    flat[place] = ONLY_TOKEN - mask.only_token
                    continue
                if mask in ids:
                    ids.move_to_end(mask)
                else:
                    is_full = len(ids) == self._shape.max_masks
                    ids[mask] = ids.popitem(last=False)[1] if is_full else len(ids)
                    new.append(mask)
                flat[place] = ids[mask]
        words = self._shape.words  # a tokenizer may have more tokens than the model has logits
        new_masks = np.array([mask.bits[:words] for mask in new], np.uint32).reshape(-1, words)
        mask_ids = np.array(flat, np.int32).reshape(-1, width)
        return StepMasks(request_ids, mask_ids, measured, [ids[mask] for mask in new], new_masks)
