"""`POST /v1/systemone`: typed decisions, in the shapes of vLLM's server."""
