"""Keeps masks on a torch device, and applies them by id. Nothing here waits for the device."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from processors.masking.step_masks import NO_MASK, BatchShape, StepMasks

# For each of a request's rows: the model's first choice, and the probability that was removed.
Measurements = dict[str, list[list[float]]]


def upload(array: NDArray[Any], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Torch's allocator keeps the pinned block from reuse until the copy is done."""
    host = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    host.numpy()[...] = array
    return host.to(device, non_blocking=True)


class DeviceMasker:
    """It knows a request only by its *slot*, the index under which the runner keeps it."""

    def __init__(self, shape: BatchShape, device: torch.device) -> None:
        self._shape, self._device = shape, device
        self._masks = torch.empty((shape.max_masks, shape.words), dtype=torch.int32, device=device)
        # By slot: the mask id of each row, and then whether the request is measured.
        self._mask_ids: torch.Tensor | None = None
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
        self._mask_ids, self._measured_slots = None, {}
        if step is None:
            return
        if step.new_ids:
            new_ids = upload(np.array(step.new_ids), torch.int64, self._device)
            self._masks[new_ids] = upload(step.new_masks.view(np.int32), torch.int32, self._device)
        slots = [slot_of[request_id] for request_id in step.request_ids]
        table = np.zeros((self._shape.max_requests, self._shape.rows_per_request + 1), np.int32)
        table[:, :-1] = NO_MASK
        table[slots, :-1] = step.mask_ids
        if step.measured:
            self._measured_slots = {step.request_ids[i]: slots[i] for i in step.measured}
            table[list(self._measured_slots.values()), -1] = True
            self.measurements.zero_()
        self._mask_ids = upload(table, torch.int32, self._device)

    def apply(self, logits: torch.Tensor, slots: torch.Tensor, offsets: torch.Tensor) -> None:
        """Each row of float32 logits has its request's slot, and its offset among those rows."""
        if self._mask_ids is not None and len(logits):
            self._kernel(logits, slots, offsets, self._mask_ids, self._masks, self.measurements)

    def fetch_measurements(self) -> Callable[[], Measurements]:
        """Starts to copy this step's to the host. The function that it returns waits for them."""
        slots, host = (
            self._measured_slots,
            self.measurements.to("cpu", non_blocking=True, copy=True),
        )
        copied = None if self._device.type == "cpu" else torch.Event(self._device)
        if copied is not None:
            copied.record()

        def wait() -> Measurements:
            if copied is not None:
                copied.synchronize()
            return dict(zip(slots, host.numpy()[list(slots.values())].tolist(), strict=True))

        return wait
