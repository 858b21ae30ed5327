"""Compiles a notation into rules that pair its text with JSON. The rules depend on no schema.

A rule has alternatives, and each alternative is a sequence of steps. For GLM, the rule for a key is

    FixedText(native=b"<arg_key>", json=b'"'), StringContent(...),
    FixedText(native=b"</arg_key>", json=b'": ')

so `<arg_key>city</arg_key>` corresponds to `"city": `. `transcriber.py` follows the rules from the
notation to JSON, and `writer.py` follows them from JSON to the notation.
"""

import json
from dataclasses import dataclass, replace
from functools import cached_property

from processors.notation.content import NUMBER_FIRST_BYTES
from processors.notation.control_tokens import encode_control_token
from processors.notation.lowering import unlisted_key_character
from processors.notation.markers import NAME_AGAIN, KeyBackreference, Lexicon, Wildcard
from processors.notation.styles import Notation, Quote, Style, Wrap
from processors.regex.patterns import exactly
from processors.regex.terms import RegexTerm
from processors.schema.layout import separators

_CONTROL_CHARACTERS = bytes(range(0x20))
_PYTHON_ESCAPE_LETTERS = b"\\\"'bfnrtux"


@dataclass(frozen=True)
class FixedText:
    """A step that matches fixed text. Its JSON is emitted only once all the text has been read."""

    native: bytes  # the text in the notation
    json: bytes = b""
    is_backreference: bool = False  # True if the text starts with a repeat of the member's key


@dataclass(frozen=True)
class SameBytes:
    """A step that copies one allowed byte to the JSON unchanged, or any number if it `repeats`."""

    allowed: bytes
    repeats: bool = False


@dataclass(frozen=True)
class IgnoredBytes:
    """A step that matches any number of allowed bytes and emits no JSON. It reads a wildcard."""

    allowed: bytes
    default: bytes  # what the writer puts here


@dataclass(frozen=True)
class StringContent:
    """A step that matches a string's or a key's text, and emits it with JSON's escapes."""

    # The text ends at any of these, unless the schema lists a key or a string that contains it.
    terminators: tuple[bytes, ...] = ()
    # The step never matches these bytes, because they start an escape, need one, or end the string.
    forbidden: bytes = b""
    # The step matches these bytes, but the writer escapes them all the same.
    escaped_on_write: bytes = b""
    # True for a key that is remembered, because a `KeyBackreference` repeats it later.
    is_captured: bool = False

    @cached_property
    def terminator_prefixes(self) -> frozenset[bytes]:
        """The terminators' proper prefixes, each of which may turn out to be content or not."""
        return frozenset(text[:size] for text in self.terminators for size in range(1, len(text)))


def _ascii_bytes_outside(character: RegexTerm) -> tuple[bytes, ...]:
    return tuple(bytes([code]) for code in range(0x80) if not character.matches(chr(code)))


TOOL_NAME = StringContent(_ascii_bytes_outside(exactly(r"[\w.:/-]")))

# A step that is a `str` is the name of another rule.
RuleStep = FixedText | SameBytes | IgnoredBytes | StringContent | KeyBackreference | str
RuleSteps = tuple[RuleStep, ...]
# Each rule's alternatives, by its name. Where several match the same text, the first is preferred.
RuleTable = dict[str, list[RuleSteps]]


def json_escaped(text: bytes) -> bytes:
    """Escapes bytes for a JSON string. They may start or end in the middle of a character."""
    return json.dumps(text.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")


def build_rules(notation: Notation, lexicon: Lexicon) -> RuleTable:
    """Returns rules whose `start` pairs the calls with `[{"name": ..., "arguments": {...}}]`."""
    return _RuleBuilder(notation, lexicon).rules


class _RuleBuilder:
    def __init__(self, notation: Notation, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._comma, self._colon = separators(lexicon.whitespace)
        marker = self._marker_steps
        arguments_key = FixedText(b"", self._comma + b'"arguments"' + self._colon)
        self.rules: RuleTable = {
            "start": [(*marker(notation.calls.before, b"["), "call", "more calls")],
            "more calls": [marker(notation.calls.after, b"]")],
            "call": [("name", arguments_key, "arguments object", "call end")],
            "call end": [
                marker(end, b"}") for end in (notation.call_end, *notation.other_call_ends)
            ],
            "name": [self._name_steps(wrap) for wrap in notation.names],
        }
        if notation.between is not None:
            another_call = (*marker(notation.between, self._comma), "call", "more calls")
            self.rules["more calls"].append(another_call)
        self._add_style("arguments", notation.arguments)
        self._add_style("nested", notation.nested)

    def _marker_steps(self, marker: str, json_text: bytes = b"") -> RuleSteps:
        """Returns the steps that match a marker and emit `json_text` for it.

        The JSON is emitted with the marker's last fixed text. But if the marker starts with a
        wildcard, the JSON is emitted first, because reading the wildcard commits to this marker.
        """
        steps: list[RuleStep] = []
        for part in self._lexicon.split(marker):
            if isinstance(part, Wildcard):
                steps.append(IgnoredBytes(part.characters.encode(), part.default.encode()))
            elif isinstance(part, KeyBackreference):
                steps.append(part)
            else:
                native = part.encode() if isinstance(part, str) else encode_control_token(part)
                if steps and isinstance(steps[-1], FixedText):
                    native = steps[-1].native + native
                    steps.pop()
                steps.append(FixedText(native))
        if steps and isinstance(steps[0], IgnoredBytes):
            return (FixedText(b"", json_text), *steps)
        for index in reversed(range(len(steps))):
            if isinstance(step := steps[index], FixedText):
                steps[index] = FixedText(step.native, json_text)
                return tuple(steps)
        return (*steps, FixedText(b"", json_text))

    def _name_steps(self, wrap: Wrap) -> RuleSteps:
        opening = self._marker_steps(wrap.before, b'{"name"' + self._colon + b'"')
        name = replace(TOOL_NAME, is_captured=NAME_AGAIN in wrap.after)
        return (*opening, name, *self._marker_steps(wrap.after, b'"'))

    def _wrapped(self, wrap: Wrap, *steps: RuleStep) -> RuleSteps:
        return (*self._marker_steps(wrap.before), *steps, *self._marker_steps(wrap.after))

    def _add_style(self, name: str, style: Style) -> None:
        """Adds a style's rules for objects, arrays, keys and values. `name` starts their names."""
        marker, value = self._marker_steps, f"{name} value"
        member = f"{name} key", value, *marker(style.member_end)
        for kind, wrap, element, (json_opening, json_closing) in (
            ("object", style.braces, member, (b"{", b"}")),
            ("array", style.brackets, self._wrapped(style.item, value), (b"[", b"]")),
        ):
            opening, closing = marker(wrap.before, json_opening), marker(wrap.after, json_closing)
            inside, more = f"inside {name} {kind}", f"more of {name} {kind}"
            self.rules[f"{name} {kind}"] = [(*opening, inside)]
            self.rules[inside] = [closing, (*element, more)]
            self.rules[more] = [closing, (*marker(style.comma, self._comma), *element, more)]
        self.rules[f"{name} key"] = [self._key_steps(style, quote) for quote in style.keys]
        self.rules[value] = self._value_alternatives(style)

    def _value_alternatives(self, style: Style) -> list[RuleSteps]:
        """Lists the ways to write a value. Their order decides the type of ambiguous bare text."""
        wraps = style.around
        first_byte = SameBytes(NUMBER_FIRST_BYTES)
        other_bytes = SameBytes(NUMBER_FIRST_BYTES + b"+.eE", repeats=True)
        atoms = [self._wrapped(wraps.number, first_byte, other_bytes)]
        for spelling, json_text in style.literals:
            wrap = wraps.null if json_text == "null" else wraps.boolean
            atoms.append(self._wrapped(wrap, FixedText(spelling.encode(), json_text.encode())))
        containers = [
            self._wrapped(wraps.array, "nested array"),
            self._wrapped(wraps.object, "nested object"),
        ]
        strings = [self._string_steps(quote) for quote in style.strings]
        if style.brackets == Wrap():
            # Without brackets, an empty container and an empty string are both no text at all.
            # That is read as the string.
            return atoms + strings + containers
        return atoms + containers + strings

    def _key_steps(self, style: Style, quote: Quote) -> RuleSteps:
        if quote.escapes != "none":
            return self._string_steps(quote, json_after=self._colon)
        content = StringContent(
            _ascii_bytes_outside(unlisted_key_character(style, quote, self._lexicon)),
            is_captured=KeyBackreference() in self._lexicon.split(style.member_end),
        )
        closing = self._marker_steps(quote.after, b'"' + self._colon)
        return (*self._marker_steps(quote.before, b'"'), content, *closing)

    def _string_steps(self, quote: Quote, json_after: bytes = b"") -> RuleSteps:
        """Returns the steps for a string. For a quoted one, it also adds rules for the escapes."""
        marker = self._marker_steps
        if quote.escapes == "none":
            closing = marker(quote.after, b'"')
            terminators = tuple(step.native for step in closing if isinstance(step, FixedText))
            return (*marker(quote.before, b'"'), StringContent(terminators), *closing)
        if quote.escapes == "json":
            quotation_mark = '"'
            content = StringContent(forbidden=b'"\\' + _CONTROL_CHARACTERS)
            escapes: list[RuleSteps] = [(FixedText(b"\\", b"\\"), SameBytes(b'"\\/bfnrtu'))]
        else:
            quotation_mark = "'"
            terminators = tuple(f"'{character}".encode() for character in quote.ended_by)
            forbidden = b"\\" if terminators else b"\\'"
            content = StringContent(terminators, forbidden, escaped_on_write=b"'")
            escapes = _python_escape_alternatives()
        rule = f"{quote} text"
        closing = marker(quotation_mark, b'"')
        self.rules[rule] = [(content, f"after {rule}")]
        self.rules[f"after {rule}"] = [closing, *((*escape, rule) for escape in escapes)]
        opening = marker(quote.before + quotation_mark, b'"')
        return (*opening, rule, *marker(quote.after, json_after))


def _python_escape_alternatives() -> list[RuleSteps]:
    """Lists the places where a Python string and a JSON string spell a character with an escape."""
    others = bytes(code for code in range(0x20, 0x7F) if code not in _PYTHON_ESCAPE_LETTERS)
    return [
        (FixedText(b"\\'", b"'"),),
        (FixedText(b'"', b'\\"'),),
        (FixedText(b"\\", b"\\"), SameBytes(b'"\\bfnrtu')),
        (FixedText(b"\\x", b"\\u00"),),
        # As in Python, a backslash that starts no escape is a literal backslash.
        (FixedText(b"\\", b"\\\\"), SameBytes(others)),
    ]
