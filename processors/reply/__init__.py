"""A whole reply: its structure of segments, and the matcher that follows it."""
