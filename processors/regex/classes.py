"""Reads the syntax that stands for one character: an escape, or a class in brackets."""

import unicodedata

from processors.regex import charsets
from processors.regex.charsets import common, is_single, spans
from processors.regex.scanner import Scanner
from processors.regex.terms import UNICODE_END, Ranges, invert, merge

_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b", "0": "\0"}
_FOREIGN_CONTROLS = {"a": "\a", "e": "\x1b"}
_HEX = "[0-9a-fA-F]"
_INSIDE = r"(?:\\.|[^\\\[\]])"  # of a class, but no bracket
_BRACKETED = rf"\[(?:{_INSIDE}|\[:\^?\w+:\])+\]|\[{_INSIDE}+-\[{_INSIDE}+\]\]"
_NAMED = r"\\[dDwWsS]|\\[pP]\{[^}]+\}"
# An operator counts only before a whole class that ends the outer one or meets another operator.
_SET_OPERATOR = (
    rf"(?:&&|--|-(?!\[:))(?=(?:{_BRACKETED})(?:\]|&&|--))"
    rf"|(?:(?<=\\[dDwWsS])|(?<=[a-zA-Z][}}\]]))(?:&&|--)(?=(?:{_NAMED})(?:\]|&&|--))"
)


def cased(scanner: Scanner, ranges: Ranges) -> Ranges:
    return charsets.in_any_case(ranges) if "i" in scanner.flags else ranges


def read_class(scanner: Scanner) -> Ranges:
    """From just after its opening bracket."""
    is_negated = bool(scanner.take(r"\^"))
    members: list[tuple[int, int]] = []
    # JavaScript closes the class here. That is meant only if it leaves no bracket unmatched.
    if scanner.peek(rf"\](?:{_INSIDE}*|\[)\]" if is_negated else rf"\](?:\[|{_INSIDE})*\]"):
        scanner.note("a ] that opens a class is a member of it")
        members += _range(scanner)
    elif scanner.peek(r"\]"):
        scanner.is_portable = False
    while not scanner.peek(r"\]") and not (members and scanner.peek(_SET_OPERATOR)):
        members += _range(scanner)
    ranges = cased(scanner, merge(members))
    is_dot_net = bool(scanner.peek(r"-\["))  # which negates first, where Rust negates last
    if is_negated and is_dot_net:
        ranges = invert(ranges)
    while operator := scanner.take(_SET_OPERATOR):
        scanner.note(f"{operator[0]} between classes is a set operation")
        is_class = scanner.expect(r"[\[\\]") == "["
        operand = read_class(scanner) if is_class else read_escape(scanner)
        ranges = common(ranges, operand if operator[0] == "&&" else invert(operand))
    scanner.expect(r"\]")
    return invert(ranges) if is_negated and not is_dot_net else ranges


def _range(scanner: Scanner) -> Ranges:
    first, is_character = _member(scanner)
    if scanner.peek(_SET_OPERATOR) or not scanner.take(r"-(?!\])"):
        return first
    last, is_last_character = _member(scanner)
    if not (is_character and is_last_character):
        scanner.note("a hyphen beside a class is a hyphen")
        return (*first, *spans("-"), *last)
    if first[0][0] > last[0][0]:
        raise scanner.unexpected("a range that runs backwards")
    return ((first[0][0], last[0][1]),)


def _member(scanner: Scanner) -> tuple[Ranges, bool]:
    """Its code points, and whether it is one character, which can bound a range."""
    if posix := scanner.take(r"\[:(\^?)([a-z]+):\]"):
        if posix[2] not in charsets.POSIX:
            raise scanner.unexpected("an unknown POSIX class")
        scanner.note(f"{posix[0]} is a POSIX class")
        ranges = cased(scanner, charsets.POSIX[posix[2]])
        return invert(ranges) if posix[1] else ranges, False
    if scanner.peek(r"\[|&&|--|~~"):  # set syntax in some engines
        scanner.is_portable = False
    char = scanner.expect(".")
    ranges = read_escape(scanner) if char == "\\" else spans(char)
    return ranges, is_single(ranges)


def read_escape(scanner: Scanner) -> Ranges:
    """From just after its backslash."""
    if letter := scanner.take(r"[dDwWsS]"):
        ranges = charsets.shorthand(letter[0].lower(), scanner.flags)
        return invert(ranges) if letter[0].isupper() else ranges
    if match := scanner.take(r"([pP])(?:\{(\^?)([\w=:&\- ]+)\}|([LMNPSZC]))"):
        found = charsets.unicode_property(match[3] or match[4])
        if found is None:
            raise scanner.unexpected("an unknown Unicode property")
        if match[2] or match[4] or match[3].startswith("Is"):
            scanner.note(rf"\{match[0]} is a Unicode property")
        scanner.is_portable = False  # engines differ in their version of Unicode
        found = cased(scanner, found)
        return invert(found) if (match[1] == "P") != bool(match[2]) else found
    code = _escaped_code(scanner)
    if code >= UNICODE_END:
        raise scanner.unexpected("a code point beyond Unicode")
    return ((code, code + 1),)


def _escaped_code(scanner: Scanner) -> int:
    if match := scanner.take(rf"u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})"):
        scanner.is_portable = False
        return ord(bytes.fromhex(match[1] + match[2]).decode("utf-16-be"))
    if match := scanner.take(rf"x{_HEX}{{2}}|u{_HEX}{{4}}|u\{{{_HEX}{{1,8}}\}}"):
        code = int(match[0].strip("ux{}"), 16)
        scanner.is_portable &= not charsets.is_surrogate(code)
        return code
    if match := scanner.take(r"c[a-zA-Z]"):
        return ord(match[0][1]) % 32
    if match := scanner.take(r"[tnvfrb]|0(?![0-9])"):
        scanner.is_portable &= match[0] not in "b0"
        return ord(_CONTROLS[match[0]])
    if match := scanner.take(r"[\^$\\.*+?()\[\]{}|/-]"):
        return ord(match[0])
    start = scanner.position
    code = _foreign_code(scanner)
    scanner.note(rf"\{scanner.pattern[start : scanner.position]} is U+{code:04X}")
    return code


def _foreign_code(scanner: Scanner) -> int:
    if match := scanner.take(rf"U{_HEX}{{8}}|[xU]\{{{_HEX}{{1,8}}\}}"):
        return int(match[0].strip("Ux{}"), 16)
    if match := scanner.take(r"[0-3][0-7]{2}|[0-7]{1,2}"):
        return int(match[0], 8)
    if match := scanner.take(r"N\{([^}]+)\}"):
        try:
            return ord(unicodedata.lookup(match[1]))
        except (KeyError, TypeError):
            raise scanner.unexpected("an unknown character name") from None
    # Any other letter has a meaning in some dialect, so it need not stand for itself.
    char = scanner.expect(r"[^a-zA-Z0-9]|[aejmqyFJMOTY]")
    return ord(_FOREIGN_CONTROLS.get(char, char))
