"""Limits that more than one tier knows."""

MAX_LOGPROBS = 2_000_000  # in one reply, alternatives included

# The default limits on compiling a schema, and on a final check.
CPU_SECONDS = 5
MEMORY_MB = 2048
