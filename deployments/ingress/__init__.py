"""The HTTP tier. It validates a request, compiles its schema, dispatches it, checks the reply."""
