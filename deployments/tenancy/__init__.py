"""What tells one API key from another: the request's context, keys, limits and fair queues."""
