"""The request fields, tools and reply types that several dialects share."""
