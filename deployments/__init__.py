"""The service: a Ray Serve ingress in front of vLLM replicas. `app.build` puts them together."""
