"""Limits that more than one tier knows."""

MAX_LOGPROBS = 2_000_000  # in one reply, alternatives included
LABEL_LOGPROBS = 256  # `choose: debiased` reads so many top tokens wherever its labels part.

# The default limits on compiling a schema, and on a final check.
CPU_SECONDS = 5
MEMORY_MB = 2048
