"""The adapters for vLLM's two model runners. Pass one by name in `logits_processors`."""

V1_PROCESSOR = "processors.vllm.v1:JsonLogitsProcessor"
V2_PROCESSOR = "processors.vllm.v2:JsonLogitsProcessor"
WORKER_EXTENSION = "processors.vllm.worker.GrammarLoader"
