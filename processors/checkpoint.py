"""The type of a checkpoint, with which a matcher takes back tokens such as rejected drafts."""

from collections.abc import Callable

# A `checkpoint()` method returns one of these. Calling it puts the object back into the state that
# it had at the checkpoint. It may be called only once.
Restore = Callable[[], None]
