"""Turns the tokens that the engine generates into the events of a reply."""
