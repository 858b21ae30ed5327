"""Batch jobs: a client of the HTTP API that turns a file of requests into a file of replies."""
