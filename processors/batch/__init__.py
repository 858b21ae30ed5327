"""The constrained rows of an engine's batch, and masking them on a device."""
