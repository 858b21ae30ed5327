"""The host's time for an engine step, ours beside stock's, and a simulation of a GPU behind it."""
