"""From a client's schema to a grammar, and the final check of a document against that schema.

source -> shapes (narrow, refute) -> graph (build, prune) -> lark. No step needs a tokenizer.
"""
