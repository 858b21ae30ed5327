"""A whole reply: its script of phases, and the matcher that follows it."""
