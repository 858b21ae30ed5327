"""The names in a table that `extract` writes and `score` reads. docs/extract.md specifies them."""

SOURCE_SUFFIX = ".source"
CONFIDENCE_SUFFIX = ".confidence"
REVIEW = "_review"
ERROR = "_error"
PREFIX = "extracted."  # Every added column starts with this if the input has one of their names.
