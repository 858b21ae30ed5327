"""Scores: how right a table from `extract` is, against a table of expected values.

matching      says whether a value is right. The answers benchmark uses it too
statistics    confidence thresholds, and whether a difference could be chance
judging       pairs the rows and columns of the two tables, and judges each cell
report        puts the findings into words
"""
