"""Offline jobs, which are clients of the HTTP API."""
