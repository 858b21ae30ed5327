"""The table of states that caches a grammar's masks, and applying masks on a device.

Nothing here imports vLLM, so the kernels can be tested on any machine that has torch.
"""
