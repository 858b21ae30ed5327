"""Reads off a chat template how its model writes tool calls and marks its thinking."""
