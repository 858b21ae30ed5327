"""Keeps masks on a torch device, and applies them to logits by id, without waiting for the device.

`cpu_kernel.py` and `triton_kernel.py` each define an `apply_masks` with these arguments:

- `logits`, float32 [rows, vocabulary]: banned tokens are set to -inf in place;
- `slots`, [rows]: the index under which the model runner keeps each row's request;
- `offsets`, [rows]: each row's index among its request's rows, above 0 only with draft tokens;
- `mask_ids`, [slots, rows per request + 1]: each row's mask id, as `step_masks.py` defines them.
  The last column says whether the request is measured;
- `masks`, [masks, mask words]: the packed bits, by mask id;
- `measurements`, [slots, rows per request, 2]: the output for each masked row of a measured
  request. It is the model's top token before masking, and the probability that the mask removed.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from processors.masking.step_masks import NO_MASK, BatchShape, StepMasks

# Maps a request id to a pair for each of its rows: the top token and the removed probability.
Measurements = dict[str, list[list[float]]]


def upload(array: NDArray[Any], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Starts to copy an array to the device, and returns without waiting.

    That is safe because torch's allocator does not reuse the pinned block until the copy is done.
    """
    host = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    host.numpy()[...] = array
    return host.to(device, non_blocking=True)


class DeviceMasker:
    """One worker's buffer of masks, and the kernel that applies them. It holds no grammar."""

    def __init__(self, shape: BatchShape, device: torch.device) -> None:
        self._shape, self._device = shape, device
        self._masks = torch.empty(
            (shape.max_masks, shape.mask_words), dtype=torch.int32, device=device
        )
        self._mask_ids: torch.Tensor | None = None  # It is None in a step with no masks.
        self._measured_slots: dict[str, int] = {}
        self.measurements = torch.zeros(
            (shape.max_requests, shape.rows_per_request, 2), dtype=torch.float32, device=device
        )
        if device.type == "cpu":
            from processors.masking.cpu_kernel import apply_masks
        else:
            from processors.masking.triton_kernel import apply_masks
        self._kernel = apply_masks

    @property
    def is_measuring(self) -> bool:
        return bool(self._measured_slots)

    def begin_step(self, step: StepMasks | None, slot_of: Mapping[str, int]) -> None:
        """Uploads a step's new masks and mask ids. `slot_of` maps a request id to its slot."""
        self._mask_ids, self._measured_slots = None, {}
        if step is None:
            return
        if step.new_ids:
            new_ids = upload(np.array(step.new_ids), torch.int64, self._device)
            self._masks[new_ids] = upload(step.new_masks.view(np.int32), torch.int32, self._device)
        slots = [slot_of[request_id] for request_id in step.request_ids]
        ids = np.zeros((self._shape.max_requests, self._shape.rows_per_request + 1), np.int32)
        ids[:, :-1] = NO_MASK
        ids[slots, :-1] = step.mask_ids
        if step.measured:
            self._measured_slots = {step.request_ids[i]: slots[i] for i in step.measured}
            ids[list(self._measured_slots.values()), -1] = True
            self.measurements.zero_()
        self._mask_ids = upload(ids, torch.int32, self._device)

    def apply(self, logits: torch.Tensor, slots: torch.Tensor, offsets: torch.Tensor) -> None:
        """Masks the logits in place. The module's docstring describes the arguments."""
        if self._mask_ids is not None and len(logits):
            self._kernel(logits, slots, offsets, self._mask_ids, self._masks, self.measurements)

    def fetch_measurements(self) -> Callable[[], Measurements]:
        """Starts to copy this step's measurements to the host, and returns a function to wait."""
        slots = self._measured_slots
        host = self.measurements.to("cpu", non_blocking=True, copy=True)
        copied = None if self._device.type == "cpu" else torch.Event(self._device)
        if copied is not None:
            copied.record()

        def wait() -> Measurements:
            if copied is not None:
                copied.synchronize()
            return dict(zip(slots, host.numpy()[list(slots.values())].tolist(), strict=True))

        return wait
