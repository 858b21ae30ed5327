"""Ending a document within a budget."""

from processors.budget.masker import room

__all__ = ["room"]
