"""Regular languages with intersection and complement.

A pattern is parsed into a syntax tree, and the tree is translated into a *term* (`terms.py`).
A term has two uses. It is lowered to a llguidance lexeme for the masks. It is also run here, by
derivatives, to answer what masks cannot, such as the shortest way to finish a value.
"""
