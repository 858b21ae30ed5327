"""Canonical spellings of scalars, and the code points that a partial character may become."""

import json
from decimal import Decimal

from processors.schema.scalars.numbers import plain_text
from processors.schema.scalars.strings import quote

NUMBER_STARTS = b"-0123456789"


def canonical(scalar: bytes) -> bytes:
    """Respells a JSON scalar, so that scalars which JSON Schema finds equal have equal bytes."""
    if scalar[0] in NUMBER_STARTS:
        return scalar if scalar.isdigit() else plain_text(Decimal(scalar.decode())).encode()
    return quote(json.loads(scalar)).encode() if b"\\" in scalar else scalar


def code_points_from(partial: bytes) -> tuple[int, int, int]:
    """The half-open range of code points whose UTF-8 starts with `partial`.

    The third result is the number of bytes that `partial` lacks.
    """
    size = 2 if partial[0] < 0xE0 else 3 if partial[0] < 0xF0 else 4
    code = partial[0] & (0x7F >> size)
    for byte in partial[1:]:
        code = (code << 6) | (byte & 0x3F)
    missing = size - len(partial)
    first = max(code << (6 * missing), {2: 0x80, 3: 0x800, 4: 0x10000}[size])
    return first, min((code + 1) << (6 * missing), 0x110000), missing
