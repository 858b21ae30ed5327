"""Finds the values that a rule of the schema has bent. docs/alterations.md has the method.

A *rule* is a bound, `multipleOf`, `integer`, a pattern, a format, a length or a count of items. A
*conflict* is a step at which a rule masked the model's first choice.
"""
