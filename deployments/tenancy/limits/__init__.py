"""Tenants' rate and concurrency limits, which hold across all ingress replicas.

One coordinator keeps the accounts, and leases a part of each quota to each ingress replica's
limiter. Within its lease, a limiter admits requests with no remote call.
"""
