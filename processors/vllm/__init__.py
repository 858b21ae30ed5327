"""The code that runs inside vLLM: our scheduler, and a logits processor for each model runner.

`setup.attach` puts them into an engine's config. `patches.py` is the one home of every use of
vLLM's private parts.
"""
