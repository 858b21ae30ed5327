"""Turns a conversation into its prompt's tokens, with whichever renderer vLLM has picked."""
