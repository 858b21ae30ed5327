"""Derives the `id` of a row's output line from the row's content.

An id does not depend on the row's place in the input, so rows can be added, removed or moved
between runs. Ids are stored in output files: docs/batch.md specifies them, and they never change.
"""

import hashlib


def id_of_custom_id(custom_id: str) -> str:
    return _hashed_id(b"custom_id", custom_id.encode())


def id_of_line(text: bytes) -> str:
    """Returns the id of a row that has no usable `custom_id`."""
    return _hashed_id(b"line", text)


def id_of_repeat(first_id: str, occurrence: int) -> str:
    """Returns the id of the second or a later row whose id would otherwise be `first_id`."""
    return _hashed_id(b"repeat", f"{first_id} {occurrence}".encode())


def _hashed_id(kind: bytes, content: bytes) -> str:
    return "batch_req_" + hashlib.sha256(kind + b" " + content).hexdigest()[:32]
