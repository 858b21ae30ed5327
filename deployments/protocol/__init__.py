"""The types that the ingress and the replicas exchange: requests, events, errors and options."""
