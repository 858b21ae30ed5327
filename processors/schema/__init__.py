"""Compiles a client's schema to a grammar, and makes the final check of a document against it.

`source/` reads the schema, `algebra/` reduces it to shapes, and `graph/` builds automata from those
and lowers them to Lark. `scalars/` describes strings and numbers. No step needs a tokenizer.
"""
