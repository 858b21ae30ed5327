"""Tool calls in a model family's own syntax, or *notation*: masked as written, and read as JSON.

docs/notations.md is the introduction to this package.
"""
