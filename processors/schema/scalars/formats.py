"""The standard string formats. Each pattern admits only what jsonschema-rs accepts."""

import json
from enum import Enum, auto
from functools import cache

import jsonschema_rs

from processors.regex import search
from processors.regex.patterns import containing, exactly
from processors.regex.syntax import UnsupportedPatternError
from processors.regex.terms import RegexTerm, both
from processors.schema.scalars.strings import spelled

_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"(000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d{3})"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"({_CLOCK}:[0-5]\d(\.\d{{1,9}})?([zZ]|[+-]{_CLOCK}))"
_N = r"\d{1,9}"
_SPAN = rf"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|{_N}S)"
_DURATION = rf"P(({_N}D|{_N}M({_N}D)?|{_N}Y({_N}M({_N}D)?)?)({_SPAN})?|{_SPAN}|{_N}W)"

_HEX = "[0-9a-fA-F]"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_GROUP = rf"{_HEX}{{1,4}}"
_LAST_32_BITS = rf"({_GROUP}:{_GROUP}|{_IPV4})"
_AFTER_GAP = [*(rf"({_GROUP}:){{{n}}}{_LAST_32_BITS}" for n in range(5, -1, -1)), _GROUP, ""]
_IPV6 = "|".join(
    [
        rf"({_GROUP}:){{6}}{_LAST_32_BITS}",
        *(
            (rf"(({_GROUP}:){{0,{n - 1}}}{_GROUP})?" if n else "") + "::" + tail
            for n, tail in enumerate(_AFTER_GAP)
        ),
    ]
)

_LABEL = r"[a-zA-Z0-9](-?[a-zA-Z0-9]){0,31}"  # at most 63 long, and never punycode's "xn--"
_HOSTNAME = rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*"
_ATOM = r"[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]"
_EMAIL = rf"(?=[^@]{{1,64}}@.{{1,189}}$){_ATOM}+(\.{_ATOM}+)*@{_LABEL}(\.{_LABEL})*"

_POINTER = r"(/([^/~]|~[01])*)*"
_VARIABLE = r"[a-zA-Z0-9_]+(\.[a-zA-Z0-9_]+)*(:[1-9]\d{0,3}|\*)?"
_TEMPLATE = rf"([!#$&(-;=?-\[\]_a-z~]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"

_REGEX_CHAR = r"([^\\^$.|?*+()\[\]{}]|\.|\\[dDwWsSnt\\^$.|?*+()\[\]{}/-])"
_REGEX_CLASS = r"\[\^?(a-z|A-Z|0-9|a-f|A-F|1-9|[\w .,:;@#%+*/!?=]|\\[dws.\\/-])+-?\]"
_REGEX_TIMES = r"([*+?]\??|\{\d\d?,?\}|\{[01],[1-9]\d?\}|\{\d,[1-9]\d\})?"
_REGEX_ITEM = rf"(({_REGEX_CHAR}|{_REGEX_CLASS}){_REGEX_TIMES}|[|^$])"
_REGEX = rf"({_REGEX_ITEM}|\((\?:)?{_REGEX_ITEM}*\){_REGEX_TIMES})*"


def _uri(extra: str, relative: bool) -> str:
    """RFC 3986, with `extra` characters allowed wherever unreserved ones are."""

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

_FORMATS = {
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
    """None for an unknown format, which is only an annotation."""
    return _term(name) if name in _FORMATS else None


@cache
def _term(name: str) -> RegexTerm:
    return spelled(exactly(_FORMATS[name]))


class Overlap(Enum):
    SOME = auto()  # or none could be ruled out
    ONLY_IN_THE_STANDARD = auto()  # which is a little wider than our pattern for it
    NONE = auto()


def overlap(name: str, patterns: list[str]) -> Overlap:
    """What the format has in common with the strings that match all the patterns."""
    try:
        matching = both(*(spelled(containing(pattern).term) for pattern in patterns))
    except UnsupportedPatternError:
        return Overlap.SOME
    if name not in _FORMATS or not search.is_empty(shared := both(matching, _term(name))):
        return Overlap.SOME
    if search.was_abandoned(shared) or (example := search.shortest(matching)) is None:
        return Overlap.SOME
    standard = jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True)
    return Overlap.ONLY_IN_THE_STANDARD if standard.is_valid(json.loads(example)) else Overlap.NONE


# jsonschema-rs knows only each draft's own formats, but authors use the newer ones in any draft.
NEWER_FORMATS = {
    name: jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid
    for name in _FORMATS
    if jsonschema_rs.Draft4Validator({"format": name}, validate_formats=True).is_valid("( {\\")
}
