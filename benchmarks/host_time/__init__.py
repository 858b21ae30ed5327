"""Times the host's work in an engine step, ours and stock vLLM's, and simulates a GPU."""
