"""Going back: draft tokens are followed for their masks, and then taken back."""

from collections.abc import Callable

Restore = Callable[[], None]  # puts its object back as it was. It is called once


def checkpoint(owner: object, *parts: Restore) -> Restore:
    """Restores the attributes of `owner`. What it changes in place needs one of the `parts`."""
    attributes = vars(owner).copy()

    def restore() -> None:
        owner.__dict__ = attributes
        for part in parts:
            part()

    return restore
