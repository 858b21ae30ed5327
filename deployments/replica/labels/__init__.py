"""Runs the engine for `processors.labels`: inside a reply, and for the questions of a decision."""
