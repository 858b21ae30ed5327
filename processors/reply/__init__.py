"""Follows a whole reply, which may have thinking, prose and markers around its documents.

- `structure.py` describes a reply as segments, and `matcher.py` and `segments.py` follow them.
- In the engine, `request_state.py` owns that matcher. `params.py` is what it is sent, and
  `tokens.py` is what it reports.
- In the replica, `backtracker.py` replaces tokens, and `confidence.py` rates the values.
"""
