"""Reduces a schema to unions of shapes, which are sets of values of one JSON type."""
