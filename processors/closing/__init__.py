"""Ending a document within a budget."""

from processors.closing.closer import room

__all__ = ["room"]
