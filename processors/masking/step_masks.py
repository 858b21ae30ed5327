"""The scheduler's message to the workers in a step: a mask id for each row, and any new masks."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from processors.masking.token_mask import TokenMask
from processors.tokens import bitmask
from processors.tokens.bitmask import Mask

# A mask id from 0 up is an index into the device's buffer of masks. Negative ids need no bits.
NO_MASK = -1
ONLY_TOKEN = -2  # The id `ONLY_TOKEN - token` allows that token alone.

# A device keeps this many masks beyond one step's. For 152,000 tokens, they take 39 MB.
SPARE_MASKS = 2048


class StepMasks(NamedTuple):
    request_ids: list[str]
    mask_ids: NDArray[np.int32]  # shape [requests, 1 + draft tokens]
    measured: list[int]  # the indices of the requests that want to know what their masks removed
    new_ids: list[int]  # the ids of the masks that the workers do not hold yet
    new_masks: Mask  # their bits, of shape [new ids, mask words]


class BatchShape(NamedTuple):
    """The largest batch of a step, by which the scheduler and the workers size their buffers."""

    max_requests: int
    rows_per_request: int  # A request has one row of logits, and one more for each draft token.
    vocabulary_size: int

    @property
    def mask_words(self) -> int:
        return bitmask.word_count(self.vocabulary_size)

    @property
    def max_masks(self) -> int:
        return self.max_requests * self.rows_per_request + SPARE_MASKS


class MaskIdAllocator:
    """Assigns mask ids in the scheduler, and so knows which masks the workers hold.

    When the buffer is full, a new mask takes the id of the least recently used one. No row of the
    same step can be using that id, because the buffer has room for a whole step's masks.
    """

    def __init__(self, shape: BatchShape) -> None:
        self._shape = shape
        self._ids: OrderedDict[TokenMask, int] = OrderedDict()

    def encode(
        self, request_ids: list[str], masks: Sequence[Sequence[TokenMask]], measured: list[int]
    ) -> StepMasks:
        """Builds a step's message. Every message must reach the workers, in order.

        `masks` has the masks of each request's first rows. Its later rows are left unmasked.
        """
        ids, width = self._ids, self._shape.rows_per_request
        flat = [NO_MASK] * (len(masks) * width)
        new: list[TokenMask] = []
        for index, rows in enumerate(masks):
            for row, mask in enumerate(rows, index * width):
                if mask.only_token is not None:
                    flat[row] = ONLY_TOKEN - mask.only_token
                    continue
                if mask in ids:
                    ids.move_to_end(mask)
                else:
                    is_full = len(ids) == self._shape.max_masks
                    ids[mask] = ids.popitem(last=False)[1] if is_full else len(ids)
                    new.append(mask)
                flat[row] = ids[mask]
        words = self._shape.mask_words  # A tokenizer may have more tokens than there are logits.
        new_masks = np.array([mask.bits[:words] for mask in new], np.uint32).reshape(-1, words)
        return StepMasks(
            request_ids=request_ids,
            mask_ids=np.array(flat, np.int32).reshape(-1, width),
            measured=measured,
            new_ids=[ids[mask] for mask in new],
            new_masks=new_masks,
        )
