"""Finds out whether a rule of the schema has altered a value, and decides what to do about it."""
