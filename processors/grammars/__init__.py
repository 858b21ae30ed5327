"""Clients' own grammars, in GBNF or Lark.

text → rules (`gbnf`, `lark`) → fewer rules (`simplify`) → safe lexemes (`lexemes`) → `lowering`
"""
