"""Measurements. Each module runs with `python -m`, and `make bench` runs them all."""
