"""The logits processor for transformers' `generate`."""
