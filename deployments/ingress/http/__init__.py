"""The HTTP surface: request models, replies and routes. It imports neither Ray nor vLLM."""
