"""A notation as rules that pair its text with JSON's. They know nothing of any schema.

Read one way they transcribe a model's calls, and read the other way they write calls.
"""

import json
from dataclasses import dataclass
from functools import cached_property

from processors.notation.content import NUMBER_STARTS
from processors.notation.lexicon import KeyBackreference, Lexicon, Wildcard, control_bytes
from processors.notation.lowering import key_character
from processors.notation.styles import Notation, Quote, Style, Wrap
from processors.regex.patterns import exactly
from processors.regex.terms import RegexTerm
from processors.schema.layout import separators

_CONTROL_CHARACTERS = bytes(range(0x20))
_PYTHON_ESCAPES = b"\\\"'bfnrtux"


@dataclass(frozen=True)
class Pair:
    """Fixed text, and the JSON that it stands for once it is complete."""

    native: bytes
    json: bytes = b""
    is_echo: bool = False


@dataclass(frozen=True)
class Copy:
    """Bytes that are the same in JSON: one of them, or any number."""

    allowed: bytes
    repeats: bool = False


@dataclass(frozen=True)
class Skip:
    """Any number of bytes that mean nothing."""

    allowed: bytes
    usual: bytes


@dataclass(frozen=True)
class Content:
    """Text of a string or a key, of any length, which JSON escapes where it must."""

    stops: tuple[bytes, ...] = ()  # it holds none of these, unless the schema lists it
    barred: bytes = b""  # it never holds these, for they have escapes or end it
    unwritten: bytes = b""  # and we write these with an escape too
    is_echoed: bool = False

    @cached_property
    def overlaps(self) -> frozenset[bytes]:
        return frozenset(stop[:size] for stop in self.stops for size in range(1, len(stop)))


def _stops(character: RegexTerm) -> tuple[bytes, ...]:
    return tuple(bytes([code]) for code in range(0x80) if not character.matches(chr(code)))


NAME = Content(_stops(exactly(r"[\w.:/-]")))  # of a tool

Step = Pair | Copy | Skip | Content | KeyBackreference | str  # a text is the name of a rule
Steps = tuple[Step, ...]
Rules = dict[str, list[Steps]]  # where text has several readings, the first option counts


def json_escaped(text: bytes) -> bytes:
    """`text` may start or end inside a character."""
    return json.dumps(text.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")


def rules_of(notation: Notation, lexicon: Lexicon) -> Rules:
    """From the rule `start`, they pair the calls with `[{"name": ..., "arguments": {...}}]`."""
    return _Rulebook(notation, lexicon).rules


class _Rulebook:
    def __init__(self, notation: Notation, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._comma, self._colon = separators(lexicon.whitespace)
        marker, has_more = self._marker, notation.between is not None
        more = (*marker(notation.between or "", self._comma), "call", "more calls")
        body = Pair(b"", self._comma + b'"arguments"' + self._colon), "arguments object"
        self.rules: Rules = {
            "start": [(*marker(notation.calls.before, b"["), "call", "more calls")],
            "more calls": [marker(notation.calls.after, b"]"), *[more] * has_more],
            "call": [("name", *body, *marker(notation.call_end, b"}"))],
            "name": [self._name(wrap) for wrap in notation.names],
        }
        self._add_style("arguments", notation.arguments)
        self._add_style("nested", notation.nested)

    def _marker(self, marker: str, meaning: bytes = b"") -> Steps:
        """The meaning comes with its last fixed text, or at once if a wildcard commits to it."""
        steps: list[Step] = []
        for part in self._lexicon.parts(marker):
            if isinstance(part, Wildcard):
                steps.append(Skip(part.characters.encode(), part.usual.encode()))
            elif isinstance(part, KeyBackreference):
                steps.append(part)
            else:
                text = part.encode() if isinstance(part, str) else control_bytes(part)
                if steps and isinstance(steps[-1], Pair):
                    text = steps[-1].native + text
                    steps.pop()
                steps.append(Pair(text))
        if steps and isinstance(steps[0], Skip):
            return (Pair(b"", meaning), *steps)
        for index in reversed(range(len(steps))):
            if isinstance(step := steps[index], Pair):
                steps[index] = Pair(step.native, meaning)
                return tuple(steps)
        return (*steps, Pair(b"", meaning))

    def _name(self, wrap: Wrap) -> Steps:
        opening = self._marker(wrap.before, b'{"name"' + self._colon + b'"')
        return (*opening, NAME, *self._marker(wrap.after, b'"'))

    def _wrapped(self, wrap: Wrap, *steps: Step) -> Steps:
        return (*self._marker(wrap.before), *steps, *self._marker(wrap.after))

    def _add_style(self, name: str, style: Style) -> None:
        marker, around, value = self._marker, style.around, f"{name} value"
        member = f"{name} key", value, *marker(style.member_end)
        for kind, wrap, element, (opener, closer) in (
            ("object", style.braces, member, (b"{", b"}")),
            ("array", style.brackets, self._wrapped(style.item, value), (b"[", b"]")),
        ):
            opening, closing = marker(wrap.before, opener), marker(wrap.after, closer)
            inside, more = f"inside {name} {kind}", f"more of {name} {kind}"
            self.rules[f"{name} {kind}"] = [(*opening, inside)]
            self.rules[inside] = [closing, (*element, more)]
            self.rules[more] = [closing, (*marker(style.comma, self._comma), *element, more)]
        self.rules[f"{name} key"] = [self._key(style, quote) for quote in style.keys]

        number = Copy(NUMBER_STARTS), Copy(NUMBER_STARTS + b"+.eE", repeats=True)
        options = [self._wrapped(around.number, *number)]
        for spelling, meaning in style.literals:
            wrap = around.null if meaning == "null" else around.boolean
            options.append(self._wrapped(wrap, Pair(spelling.encode(), meaning.encode())))
        containers = [
            self._wrapped(around.array, "nested array"),
            self._wrapped(around.object, "nested object"),
        ]
        strings = [self._string(quote) for quote in style.strings]
        # Where brackets are not written, no text at all is the empty string.
        are_unmarked = style.brackets == Wrap()
        self.rules[value] = options + (
            strings + containers if are_unmarked else containers + strings
        )

    def _key(self, style: Style, quote: Quote) -> Steps:
        if quote.escapes != "none":
            return self._string(quote, self._colon)
        stops = _stops(key_character(style, quote, self._lexicon))
        content = Content(
            stops, is_echoed=KeyBackreference() in self._lexicon.parts(style.member_end)
        )
        closing = self._marker(quote.after, b'"' + self._colon)
        return (*self._marker(quote.before, b'"'), content, *closing)

    def _string(self, quote: Quote, colon: bytes = b"") -> Steps:
        marker = self._marker
        if quote.escapes == "none":
            closing = marker(quote.after, b'"')
            stops = tuple(step.native for step in closing if isinstance(step, Pair))
            return (*marker(quote.before, b'"'), Content(stops), *closing)
        mark = '"' if quote.escapes == "json" else "'"
        rule = f"{quote} text"
        ending = marker(mark, b'"')
        if quote.escapes == "json":
            content = Content(barred=b'"\\' + _CONTROL_CHARACTERS)
            escapes: list[Steps] = [(Pair(b"\\", b"\\"), Copy(b'"\\/bfnrtu'))]
        else:
            stops = tuple(f"'{follower}".encode() for follower in quote.ended_by)
            barred = b"\\" if stops else b"\\'"
            content = Content(stops, barred, unwritten=b"'")
            escapes = _python_escapes()
        self.rules[rule] = [(content, f"after {rule}")]
        self.rules[f"after {rule}"] = [ending, *((*escape, rule) for escape in escapes)]
        return (*marker(quote.before + mark, b'"'), rule, *marker(quote.after, colon))


def _python_escapes() -> list[Steps]:
    """A backslash that starts no escape stands for itself."""
    others = bytes(code for code in range(0x20, 0x7F) if code not in _PYTHON_ESCAPES)
    return [
        (Pair(b"\\'", b"'"),),
        (Pair(b'"', b'\\"'),),
        (Pair(b"\\", b"\\"), Copy(b'"\\bfnrtu')),
        (Pair(b"\\x", b"\\u00"),),
        (Pair(b"\\", b"\\\\"), Copy(others)),
    ]
