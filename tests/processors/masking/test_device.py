"""Masks reach a device once, and each kernel changes exactly the banned logits."""

import os
import subprocess
import sys
from random import Random

import numpy as np
import pytest
import torch

from processors.masking import step_masks
from processors.masking.device import DeviceMasker
from processors.masking.step_masks import BatchShape, MaskIdAllocator
from processors.masking.token_mask import TokenMask
from processors.tokens import bitmask

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def new_masker(request):
    def make(shape):
        masker = DeviceMasker(shape, torch.device(request.param))
        if IS_INTERPRETED:
            from processors.masking.triton_kernel import apply_masks

            masker._kernel = apply_masks
        return masker

    return make


def random_mask(random, size):
    allowed = random.random(size) < 0.5
    allowed[32:64], allowed[64:96] = True, False
    return TokenMask(bitmask.pack(allowed))


def apply(masker, logits, places):
    """`places` has each row's slot, and its offset among its request's rows."""
    device = masker.measurements.device
    slots, offsets = torch.tensor(places, device=device).T.contiguous()
    padded = torch.zeros((len(logits), logits.shape[1] + 7), device=device)
    rows = padded[:, :-7].copy_(logits)
    masker.apply(rows, slots, offsets.int())
    assert not padded[:, -7:].any()
    return rows.cpu()


def masked(logits, mask):
    allowed = torch.tensor([mask.allows(token) for token in range(len(logits))])
    return logits.masked_fill(~allowed, -torch.inf)


@pytest.mark.parametrize("size", [256, 301, 17_000])
def test_kernel_changes_exactly_the_banned_logits(new_masker, size):
    random, shape = np.random.default_rng(size), BatchShape(4, 3, size)
    first, second, masker = random_mask(random, size), random_mask(random, size), new_masker(shape)
    lowest, highest = TokenMask(only_token=0), TokenMask(only_token=size - 1)
    step = MaskIdAllocator(shape).encode(
        ["a", "b"], [[first, highest], [lowest, second, first]], []
    )
    masker.begin_step(step, {"a": 3, "b": 0, "free": 1})
    rows = {(1, 0): None, (3, 0): first, (3, 1): highest, (3, 2): None}
    rows |= {(0, 0): lowest, (0, 1): second, (0, 2): first}
    logits = torch.tensor(random.normal(size=(len(rows), size)), dtype=torch.float32)
    expected = [masked(row, m) if m else row for row, m in zip(logits, rows.values(), strict=True)]
    assert torch.equal(apply(masker, logits, list(rows)), torch.stack(expected))
    masker.begin_step(None, {})
    assert torch.equal(apply(masker, logits, list(rows)), logits)


@pytest.mark.parametrize("size", [301, 17_000])
def test_kernel_gives_the_first_choice_and_the_probability_that_it_removed(new_masker, size):
    random, shape = np.random.default_rng(size), BatchShape(3, 2, size)
    masks, masker = [random_mask(random, size), TokenMask(only_token=5)], new_masker(shape)
    step = MaskIdAllocator(shape).encode(["quiet", "asks"], [masks, masks], [1])
    masker.begin_step(step, {"quiet": 0, "asks": 2})
    logits = torch.tensor(random.normal(size=(3, size)) * 4 + 90, dtype=torch.float32)
    logits[1, size - 2], logits[2, : size // 2] = 120, -torch.inf
    logits[2, 5] = 105
    after = apply(masker, logits, [(0, 0), (2, 0), (2, 1)])
    found = masker.fetch_measurements()()
    assert list(found) == ["asks"]
    for row, mask, (first_choice, removed) in zip((1, 2), masks, found["asks"], strict=True):
        assert torch.equal(after[row], masked(logits[row], mask))
        assert first_choice == logits[row].argmax()
        kept = logits[row].double().softmax(0)[after[row].isfinite()].sum()
        assert removed == pytest.approx(1 - float(kept), abs=1e-5)


def test_kernel_finds_each_mask_after_others_have_taken_its_place(new_masker, monkeypatch):
    monkeypatch.setattr(step_masks, "SPARE_MASKS", 1)
    shape, random = BatchShape(3, 1, 128), Random(0)
    masks = [random_mask(np.random.default_rng(seed), 128 + 40) for seed in range(7)]
    ids, masker, uploads = MaskIdAllocator(shape), new_masker(shape), 0
    for _ in range(20):
        chosen = random.choices(masks, k=3)
        step = ids.encode(list("abc"), [[mask] for mask in chosen], [])
        masker.begin_step(step, {"a": 0, "b": 1, "c": 2})
        after = apply(masker, torch.zeros((3, 128)), [(0, 0), (1, 0), (2, 0)])
        assert torch.equal(after, torch.stack([masked(torch.zeros(128), m) for m in chosen]))
        uploads += len(step.new_ids)
    assert len(masks) < uploads < 40


def test_a_step_uploads_only_the_masks_that_are_new():
    ids, random = MaskIdAllocator(BatchShape(4, 1, 128)), np.random.default_rng(0)
    old, new, forced = random_mask(random, 128), random_mask(random, 128), TokenMask(only_token=3)
    assert len(ids.encode(list("ab"), [[old], [old]], []).new_masks) == 1
    step = ids.encode(list("abc"), [[old], [new], [forced]], [])
    assert np.array_equal(step.new_masks, [new.bits])


def test_the_triton_kernel_passes_those_tests_in_its_interpreter():
    """Triton reads the variable when it is imported, so this takes a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", __file__, "-k", "test_kernel"]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


def test_the_triton_kernel_compiles_for_an_h100(tmp_path, monkeypatch):
    """The interpreter accepts some code that the compiler does not."""
    import triton
    from triton.backends.compiler import GPUTarget

    from processors.masking import triton_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = {"VOCABULARY_SIZE": 151_936, "WORDS": 4748, "ROWS_PER_REQUEST": 4}
    sizes["BLOCK"] = triton_kernel.BLOCK_TOKENS
    types = {"logits": "*fp32", "logits_stride": "i32", "slots": "*i64", "offsets": "*i32"}
    types |= {"mask_ids": "*i32", "masks": "*i32", "measurements": "*fp32"}
    types |= dict.fromkeys(sizes, "constexpr")
    source = triton.compiler.ASTSource(triton_kernel.mask_rows, types, sizes)
    options = {"num_warps": triton_kernel.WARPS}
    assert triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"]
