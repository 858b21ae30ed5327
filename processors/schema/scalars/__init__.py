"""JSON strings and numbers as regular languages over their text."""
