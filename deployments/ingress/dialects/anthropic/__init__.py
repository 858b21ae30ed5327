"""Anthropic's Messages API, as one more dialect."""
