"""Backends compute a grammar's masks: llguidance for a schema, our own machine for JSON mode."""
