"""All that runs inside vLLM: a logits processor for each model runner, and the scheduler.

`setup.attach` puts them into an engine's config.
"""
