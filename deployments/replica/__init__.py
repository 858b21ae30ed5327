"""Inside a replica: the engine, prompts, scripts, and reading tokens into events."""
