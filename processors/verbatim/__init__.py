"""Holding `x-verbatim` strings to the text of one request."""
