"""Finds the values that a rule of the schema has bent. docs/alterations.md has the method.

A *rule* is a bound, `multipleOf`, `integer`, a pattern, a format, a length or a count of items. A
*conflict* is a step at which a rule masked the model's first choice. The *meant* value is the one
that the model would have written with no mask.

`conflicts.py` detects a conflict, `meant.py` reads the meant value, and `verdicts.py` judges it.
The server gets the meant value by running the model again, and the library from `prompt_lookup.py`.
"""
