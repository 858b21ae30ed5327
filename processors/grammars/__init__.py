"""Clients' own grammars, in GBNF or Lark.

`gbnf` and `lark` read the text into rules, `simplify` turns the regular parts into regex terms,
`lexemes` splits those terms where llguidance's lexer needs it, and `lowering` writes the result.
A grammar that needs llguidance's own additions to Lark goes through `extended` instead.
"""
