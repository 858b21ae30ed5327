"""Keeps tenants apart: their API keys, limits and fair queues, and each request's context.

A tenant is all the API keys of one name, or a single key that has no name.
"""
