"""The standard string formats as terms. Each admits only what jsonschema-rs accepts."""

import json
from enum import Enum, auto
from functools import cache

import jsonschema_rs

from processors.regex import search
from processors.regex.errors import UnsupportedPatternError
from processors.regex.patterns import containing, exactly
from processors.regex.terms import RegexTerm, both
from processors.schema.scalars.strings import spelled

_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"(000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d{3})"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"({_CLOCK}:[0-5]\d(\.\d{{1,9}})?([zZ]|[+-]{_CLOCK}))"
_YEARS, _MONTHS, _WEEKS, _DAYS, _HOURS, _MINUTES, _SECONDS = (rf"\d{{1,9}}{u}" for u in "YMWDHMS")
_TIME_SPAN = rf"T({_HOURS}({_MINUTES}({_SECONDS})?)?|{_MINUTES}({_SECONDS})?|{_SECONDS})"
_DATE_SPAN = rf"({_DAYS}|{_MONTHS}({_DAYS})?|{_YEARS}({_MONTHS}({_DAYS})?)?)"
_DURATION = rf"P({_DATE_SPAN}({_TIME_SPAN})?|{_TIME_SPAN}|{_WEEKS})"

_HEX = "[0-9a-fA-F]"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_HEX_GROUP = rf"{_HEX}{{1,4}}"
_LAST_32_BITS = rf"({_HEX_GROUP}:{_HEX_GROUP}|{_IPV4})"
_AFTER_DOUBLE_COLON = [
    *(rf"({_HEX_GROUP}:){{{n}}}{_LAST_32_BITS}" for n in range(5, -1, -1)),
    _HEX_GROUP,
    "",
]
_IPV6 = "|".join(
    [
        rf"({_HEX_GROUP}:){{6}}{_LAST_32_BITS}",
        *(
            (rf"(({_HEX_GROUP}:){{0,{n - 1}}}{_HEX_GROUP})?" if n else "") + "::" + tail
            for n, tail in enumerate(_AFTER_DOUBLE_COLON)
        ),
    ]
)

_DNS_LABEL = r"[a-zA-Z0-9](-?[a-zA-Z0-9]){0,31}"  # at most 63 long, and never punycode's "xn--"
_HOSTNAME = rf"(?=.{{1,253}}$){_DNS_LABEL}(\.{_DNS_LABEL})*"
_EMAIL_CHAR = r"[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
_EMAIL = (
    rf"(?=[^@]{{1,64}}@.{{1,189}}$){_EMAIL_CHAR}+(\.{_EMAIL_CHAR}+)*@{_DNS_LABEL}(\.{_DNS_LABEL})*"
)

_POINTER = r"(/([^/~]|~[01])*)*"
_VARIABLE = r"[a-zA-Z0-9_]+(\.[a-zA-Z0-9_]+)*(:[1-9]\d{0,3}|\*)?"
_TEMPLATE = rf"([!#$&(-;=?-\[\]_a-z~]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"

_REGEX_CHAR = r"([^\\^$.|?*+()\[\]{}]|\.|\\[dDwWsSnt\\^$.|?*+()\[\]{}/-])"
_REGEX_CLASS = r"\[\^?(a-z|A-Z|0-9|a-f|A-F|1-9|[\w .,:;@#%+*/!?=]|\\[dws.\\/-])+-?\]"
_REGEX_QUANTIFIER = r"([*+?]\??|\{\d\d?,?\}|\{[01],[1-9]\d?\}|\{\d,[1-9]\d\})?"
_REGEX_ITEM = rf"(({_REGEX_CHAR}|{_REGEX_CLASS}){_REGEX_QUANTIFIER}|[|^$])"
_REGEX = rf"({_REGEX_ITEM}|\((\?:)?{_REGEX_ITEM}*\){_REGEX_QUANTIFIER})*"


def _uri(extra: str, relative: bool) -> str:
    """Returns a pattern for RFC 3986, with `extra` characters wherever unreserved ones may be."""

    def char(also: str) -> str:
        return rf"([a-zA-Z0-9._~!$&'()*+,;={extra}{also}-]|%{_HEX}{{2}})"

    authority = rf"({char(':')}*@)?(\[({_IPV6})\]|{char('')}*)(:\d{{0,5}})?"
    segments = rf"(/{char(':@/')}*)?"
    rooted = rf"//{authority}{segments}|/({char(':@')}{char(':@/')}*)?"
    start = rf"[a-zA-Z][a-zA-Z0-9+.-]*:({rooted}|{char(':@')}{char(':@/')}*)?"
    if relative:
        start = rf"({start}|{rooted}|{char('@')}+{segments})?"
    return rf"{start}(\?{char(':@/?')}*)?(#{char(':@/?')}*)?"


_INTERNATIONAL = r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef"

_FORMAT_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "duration": _DURATION,
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOSTNAME,
    "idn-hostname": _HOSTNAME,
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "uuid": rf"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uri": _uri("", relative=False),
    "uri-reference": _uri("", relative=True),
    "iri": _uri(_INTERNATIONAL, relative=False),
    "iri-reference": _uri(_INTERNATIONAL, relative=True),
    "uri-template": _TEMPLATE,
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d{{0,8}})(#|{_POINTER})",
    "regex": _REGEX,
}


def format_term(name: str) -> RegexTerm | None:
    """Returns a format's JSON strings, or None for an unknown one, which is only an annotation."""
    return _term(name) if name in _FORMAT_PATTERNS else None


def format_content(name: str) -> RegexTerm | None:
    """Does what `format_term` does, for the content of the strings and not their JSON text."""
    return exactly(_FORMAT_PATTERNS[name]) if name in _FORMAT_PATTERNS else None


@cache
def _term(name: str) -> RegexTerm:
    return spelled(exactly(_FORMAT_PATTERNS[name]))


class Overlap(Enum):
    """What a format has in common with a pattern."""

    SOME = auto()  # They share a string, or that could not be ruled out.
    ONLY_IN_THE_STANDARD = auto()  # The standard is a little wider than our pattern for it.
    NONE = auto()


def overlap(name: str, patterns: list[str]) -> Overlap:
    """Returns what the format has in common with the strings that match all the patterns."""
    try:
        matching = both(*(spelled(containing(pattern).term) for pattern in patterns))
    except UnsupportedPatternError:
        return Overlap.SOME
    if name not in _FORMAT_PATTERNS or not search.is_empty(shared := both(matching, _term(name))):
        return Overlap.SOME
    if search.hit_search_limit(shared) or (example := search.shortest(matching)) is None:
        return Overlap.SOME
    standard = jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True)
    return Overlap.ONLY_IN_THE_STANDARD if standard.is_valid(json.loads(example)) else Overlap.NONE


# jsonschema-rs knows only each draft's own formats, but authors use the newer ones in any draft.
# A format that draft 4 does not know accepts even this text, which is valid in none of them.
NEWER_FORMATS = {
    name: jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid
    for name in _FORMAT_PATTERNS
    if jsonschema_rs.Draft4Validator({"format": name}, validate_formats=True).is_valid("( {\\")
}
