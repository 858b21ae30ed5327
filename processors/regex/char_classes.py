"""Parses the syntax that stands for one character: an escape, or a class in brackets."""

import unicodedata

from processors.regex import charsets
from processors.regex.ranges import (
    UNICODE_END,
    Ranges,
    common,
    invert,
    is_single_code_point,
    merge,
    spans,
)
from processors.regex.scanner import Scanner

_CONTROL_ESCAPES = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b", "0": "\0"}
_OTHER_DIALECTS_CONTROL_ESCAPES = {"a": "\a", "e": "\x1b"}
_HEX = "[0-9a-fA-F]"
_NON_BRACKET = r"(?:\\.|[^\\\[\]])"  # a member of a class, other than a bare bracket
_BRACKETED_CLASS = rf"\[(?:{_NON_BRACKET}|\[:\^?\w+:\])+\]|\[{_NON_BRACKET}+-\[{_NON_BRACKET}+\]\]"
_NAMED_CLASS = r"\\[dDwWsS]|\\[pP]\{[^}]+\}"
# `&&`, `--` and `-` are set operators only before a whole class, and only if that class is followed
# by the outer class's closing bracket or by another operator. Elsewhere they are ordinary members.
_SET_OPERATOR = (
    rf"(?:&&|--|-(?!\[:))(?=(?:{_BRACKETED_CLASS})(?:\]|&&|--))"
    rf"|(?:(?<=\\[dDwWsS])|(?<=[a-zA-Z][}}\]]))(?:&&|--)(?=(?:{_NAMED_CLASS})(?:\]|&&|--))"
)


def apply_case_flag(scanner: Scanner, ranges: Ranges) -> Ranges:
    """Adds the other letter cases to `ranges` if the `i` flag is in force."""
    return charsets.in_any_case(ranges) if "i" in scanner.flags else ranges


def read_class(scanner: Scanner) -> Ranges:
    """Reads a class in brackets, starting just after its opening bracket."""
    is_negated = bool(scanner.take(r"\^"))
    members: list[tuple[int, int]] = []
    # A `]` at the start closes the class in JavaScript, and is a member in the other dialects. We
    # take it for a member if closing the class would leave a later `]` unmatched.
    if scanner.peek(
        rf"\](?:{_NON_BRACKET}*|\[)\]" if is_negated else rf"\](?:\[|{_NON_BRACKET})*\]"
    ):
        scanner.note_liberty("a ] that opens a class is a member of it")
        members += _read_range(scanner)
    elif scanner.peek(r"\]"):
        scanner.is_portable = False
    while not scanner.peek(r"\]") and not (members and scanner.peek(_SET_OPERATOR)):
        members += _read_range(scanner)
    ranges = apply_case_flag(scanner, merge(members))
    # .NET, which writes `-[`, negates before it subtracts. Rust negates the result.
    is_dot_net = bool(scanner.peek(r"-\["))
    if is_negated and is_dot_net:
        ranges = invert(ranges)
    while operator := scanner.take(_SET_OPERATOR):
        scanner.note_liberty(f"{operator[0]} between classes is a set operation")
        is_class = scanner.expect(r"[\[\\]") == "["
        operand = read_class(scanner) if is_class else read_escape(scanner)
        ranges = common(ranges, operand if operator[0] == "&&" else invert(operand))
    scanner.expect(r"\]")
    return invert(ranges) if is_negated and not is_dot_net else ranges


def _read_range(scanner: Scanner) -> Ranges:
    """Reads one member of a class, or a range such as `a-z`."""
    first, is_character = _read_member(scanner)
    if scanner.peek(_SET_OPERATOR) or not scanner.take(r"-(?!\])"):
        return first
    last, is_last_character = _read_member(scanner)
    if not (is_character and is_last_character):
        scanner.note_liberty("a hyphen beside a class is a hyphen")
        return (*first, *spans("-"), *last)
    if first[0][0] > last[0][0]:
        raise scanner.error("a range that runs backwards")
    return ((first[0][0], last[0][1]),)


def _read_member(scanner: Scanner) -> tuple[Ranges, bool]:
    """Returns a member's code points, and whether it is one character, which can bound a range."""
    if posix := scanner.take(r"\[:(\^?)([a-z]+):\]"):
        if posix[2] not in charsets.POSIX_CLASSES:
            raise scanner.error("an unknown POSIX class")
        scanner.note_liberty(f"{posix[0]} is a POSIX class")
        ranges = apply_case_flag(scanner, charsets.POSIX_CLASSES[posix[2]])
        return invert(ranges) if posix[1] else ranges, False
    if scanner.peek(r"\[|&&|--|~~"):  # Some engines read these as set syntax.
        scanner.is_portable = False
    char = scanner.expect(".")
    ranges = read_escape(scanner) if char == "\\" else spans(char)
    return ranges, is_single_code_point(ranges)


def read_escape(scanner: Scanner) -> Ranges:
    """Reads an escape, starting just after its backslash."""
    if letter := scanner.take(r"[dDwWsS]"):
        ranges = charsets.shorthand_class(letter[0].lower(), scanner.flags)
        return invert(ranges) if letter[0].isupper() else ranges
    if match := scanner.take(r"([pP])(?:\{(\^?)([\w=:&\- ]+)\}|([LMNPSZC]))"):
        found = charsets.unicode_property(match[3] or match[4])
        if found is None:
            raise scanner.error("an unknown Unicode property")
        if match[2] or match[4] or match[3].startswith("Is"):
            scanner.note_liberty(rf"\{match[0]} is a Unicode property")
        scanner.is_portable = False  # Engines differ in their version of Unicode.
        found = apply_case_flag(scanner, found)
        if match[1] == "P":
            found = invert(found)
        return invert(found) if match[2] else found
    code = _read_escaped_code(scanner)
    if code >= UNICODE_END:
        raise scanner.error("a code point beyond Unicode")
    return ((code, code + 1),)


def _read_escaped_code(scanner: Scanner) -> int:
    """Reads an escape that stands for one code point."""
    if match := scanner.take(rf"u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})"):
        scanner.is_portable = False
        return ord(bytes.fromhex(match[1] + match[2]).decode("utf-16-be"))
    if match := scanner.take(rf"x{_HEX}{{2}}|u{_HEX}{{4}}|u\{{{_HEX}{{1,8}}\}}"):
        code = int(match[0].strip("ux{}"), 16)
        if charsets.is_surrogate(code):
            scanner.is_portable = False
        return code
    if match := scanner.take(r"c[a-zA-Z]"):
        return ord(match[0][1]) % 32
    if match := scanner.take(r"[tnvfrb]|0(?![0-9])"):
        if match[0] in "b0":
            scanner.is_portable = False
        return ord(_CONTROL_ESCAPES[match[0]])
    if match := scanner.take(r"[\^$\\.*+?()\[\]{}|/-]"):
        return ord(match[0])
    start = scanner.position
    code = _read_other_dialects_code(scanner)
    scanner.note_liberty(rf"\{scanner.pattern[start : scanner.position]} is U+{code:04X}")
    return code


def _read_other_dialects_code(scanner: Scanner) -> int:
    """Reads an escape for one code point that ECMA-262 does not have."""
    if match := scanner.take(rf"U{_HEX}{{8}}|[xU]\{{{_HEX}{{1,8}}\}}"):
        return int(match[0].strip("Ux{}"), 16)
    if match := scanner.take(r"[0-3][0-7]{2}|[0-7]{1,2}"):
        return int(match[0], 8)
    if match := scanner.take(r"N\{([^}]+)\}"):
        try:
            return ord(unicodedata.lookup(match[1]))
        except (KeyError, TypeError):
            raise scanner.error("an unknown character name") from None
    # The letters that are missing here have a meaning in some dialect, so they are refused.
    char = scanner.expect(r"[^a-zA-Z0-9]|[aejmqyFJMOTY]")
    return ord(_OTHER_DIALECTS_CONTROL_ESCAPES.get(char, char))
