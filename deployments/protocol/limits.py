"""The default limits on compiling a schema, and on a final check."""

CPU_SECONDS = 5
MEMORY_MB = 2048
