"""Finishes one string, number or literal, so that it differs from those it must not repeat."""

from codecs import utf_8_decode
from collections.abc import Callable
from decimal import Decimal
from json import loads
from weakref import WeakKeyDictionary

from processors.document.walker import Value
from processors.regex.search import shortest
from processors.regex.terms import ANYTHING, Term, both, chars, either, other_than, seq, words
from processors.schema import numbers, strings

_in_order: WeakKeyDictionary[Term, dict[Value, str]] = WeakKeyDictionary()


def finish_scalar(
    term: Term, text: bytes, avoided: list[Value], search: Callable[[Term], str | None]
) -> bytes | None:
    """The shortest bytes that take `text` into `term`, and to none of the values avoided."""
    if avoided and not text:
        return _first_unused(term, set(avoided))
    decoded, size = utf_8_decode(text, "strict", False)
    partial = text[size:]
    rest = term.after(decoded)
    if partial:
        rest = both(rest, seq(chars([code_points_from(partial)[:2]]), ANYTHING))
    ending = search(rest)
    if ending is not None and avoided and _value(decoded + ending) in avoided:
        if b"\\" not in text:
            near = [v for v in avoided if not isinstance(v, bytes) or v.startswith(text)]
        else:
            near = avoided
        ending = search(both(rest, other_than(spellings(near).after(decoded))))
    return None if ending is None else ending.encode()[len(partial) :]


def _first_unused(term: Term, used: set[Value]) -> bytes | None:
    """A term's first values are the same whatever is used, so they are searched for only once."""
    found = _in_order.get(term, {})
    text = next((text for value, text in found.items() if value not in used), None)
    while text is None:
        text = shortest(both(term, other_than(spellings(list(found)))))
        if text is None:
            return None
        _in_order[term] = found = found | {_value(text): text}
        text = None if _value(text) in used else text
    return text.encode()


def _value(text: str) -> Value:
    return Decimal(text) if text[0] in "-0123456789" else strings.quote(loads(text)).encode()


def spellings(values: list[Value]) -> Term:
    texts = [value.decode() for value in values if isinstance(value, bytes)]
    decimals = [value for value in values if isinstance(value, Decimal)]
    return either(
        words(text for text in texts if text[0] != '"'),
        strings.every_spelling(loads(text) for text in texts if text[0] == '"'),
        numbers.every_spelling(decimals),
    )


def code_points_from(partial: bytes) -> tuple[int, int, int]:
    """The span of those whose UTF-8 starts with `partial`, and the bytes that it lacks."""
    size = 2 if partial[0] < 0xE0 else 3 if partial[0] < 0xF0 else 4
    code = partial[0] & (0x7F >> size)
    for byte in partial[1:]:
        code = code << 6 | byte & 0x3F
    missing = size - len(partial)
    first = max(code << 6 * missing, {2: 0x80, 3: 0x800, 4: 0x10000}[size])
    return first, min(code + 1 << 6 * missing, 0x110000), missing
