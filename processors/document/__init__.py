"""Follows one document through a schema's graph, and masks what a grammar cannot say.

`incremental_parser.py` moves a position over text. `endings.py` searches for text that takes a
position to the end of the document. `semantic_masks.py` masks the tokens after which there is no
such text. docs/follower.md defines the terms, and says why this is sound.
"""
