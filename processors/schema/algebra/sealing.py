"""Keeps the model from inventing keys that the author of a schema did not ask for.

JSON Schema allows any other key in an object that has `properties` and no `additionalProperties`.
Unless a request sets `extra_keys`, such an object is *sealed*: it gets only the declared keys.
"""

from processors.schema.algebra.shapes import Object, Shape


def sealed(shape: Shape, even_if_empty: bool = False) -> Shape:
    """Seals `shape` if it is such an object.

    An empty `properties` means a free-form object, which is sealed only `even_if_empty`.
    """
    if isinstance(shape, Object) and _is_sealable(shape, even_if_empty) and not shape.witnesses:
        return shape.replace(is_sealed=True)
    return shape


def needs_undeclared_keys(shape: Shape) -> bool:
    """Returns whether `shape` should be sealed, but has no value with only its declared keys."""
    if not isinstance(shape, Object) or not _is_sealable(shape):
        return False
    return bool(shape.witnesses) or not shape.required.keys() <= shape.declared().keys()


def _is_sealable(shape: Object, even_if_empty: bool = False) -> bool:
    rules = [rule for rule in shape.rules if rule.declares]
    describes_other_keys = any(rule.patterns or rule.rest is not None for rule in rules)
    return any(rule.named or even_if_empty for rule in rules) and not describes_other_keys
