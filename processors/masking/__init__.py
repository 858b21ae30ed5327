"""The table of states, which caches a grammar's masks, and the kernels that apply masks to logits.

Nothing here imports vLLM, so the kernels can be tested on any machine that has torch.
"""
