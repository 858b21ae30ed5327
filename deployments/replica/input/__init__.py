"""Turns a request into a prompt's tokens and the structure of its reply."""
