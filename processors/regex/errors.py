"""The error that parsing a pattern raises."""


class UnsupportedPatternError(ValueError):
    """A pattern that is malformed, or whose meaning differs among the dialects."""
