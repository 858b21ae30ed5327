"""Every use of a private API of Ray or Ray Serve.

Each module says why no public API will do, and names the upstream code that it depends on. Read
that code again whenever Ray's pinned version changes.
"""
