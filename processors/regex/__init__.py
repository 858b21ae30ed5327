"""Regular languages with intersection and complement.

One term serves twice: it is lowered to a llguidance lexeme for the masks, and run here by
derivatives to ask what masks cannot answer, such as the shortest way to finish a value.
"""
