"""The two ways to give a document a valid ending within a budget of tokens.

- The server can take tokens back. It lets the model write freely, and if the budget runs out it
  goes back and writes an ending: `truncation_repair.py`.
- The library cannot take tokens back. It narrows the masks as the budget runs low:
  `budget_matcher.py` and `masker.py`.
"""
