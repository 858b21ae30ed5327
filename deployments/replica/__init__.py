"""Inside a replica: prompts, scripts, decoding with jumps, and reading tokens into events."""
