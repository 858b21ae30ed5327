"""Inside a replica: the engine, prompts, structures, and reading tokens into events."""
