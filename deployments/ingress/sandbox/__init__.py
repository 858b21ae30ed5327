"""Work on clients' schemas, in child processes that are killed at a CPU or memory limit."""
