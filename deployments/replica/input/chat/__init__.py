"""From a conversation to the tokens of its prompt, by whichever renderer vLLM has picked."""
