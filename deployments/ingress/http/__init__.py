"""The HTTP plumbing that all dialects share: reading bodies, middlewares and small routes."""
