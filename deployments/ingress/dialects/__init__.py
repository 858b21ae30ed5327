"""The HTTP APIs that we speak. Each folder has one API's request models and its reply writer."""
