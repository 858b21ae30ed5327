"""A client's schema as it was written: reading, repairing and linting it."""
