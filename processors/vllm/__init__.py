"""All that runs inside vLLM: the scheduler, and a logits processor for each model runner.

`setup.attach` puts them into an engine's config, and `patches` connects them.
"""
