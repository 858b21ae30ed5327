"""The code of a replica, which runs one copy of a model on its own vLLM engine.

`deployment.py` is the Serve actor, and `model.py` takes a request through the other parts: `input/`
builds its prompts, `planner.py` plans its replies, `engine/` generates tokens, and `output/` turns
them into events.
"""
