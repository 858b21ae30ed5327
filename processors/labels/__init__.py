"""`choose: debiased`: picks a listed value as a whole, with the model's prior for it removed.

A *label* is one value of an `enum`, a `choice` or a boolean. docs/classification.md has the method.
"""
