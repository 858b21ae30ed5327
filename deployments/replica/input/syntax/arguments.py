"""Derives how a template writes a call's arguments, from samples that differ in one value.

For `<param name="zkey_a">Zvalue</param><param name="zkey_b">Zother</param></function>`:

    after the first value, if a key follows     </param><param name="
    after it, if the call ends                  </param></function>

What the two share closes a string, and the rest of the first opens a key. A sample with a value of
each other type then shows what goes around that type.
"""

import re
from typing import Any, NamedTuple

from deployments.replica.input.syntax.samples import (
    FIRST_KEY,
    FIRST_TOOL,
    FIRST_VALUE,
    SECOND_KEY,
    SECOND_VALUE,
    SIMPLE_CALL,
    Samples,
)
from deployments.replica.input.syntax.wildcards import with_wildcards, without_indentation
from processors.notation.styles import (
    COMPACT_OR_SPACED_JSON,
    INDENTED_JSON,
    JSON_LITERALS,
    PYTHON_LITERALS,
    PYTHON_OR_JSON,
    PYTHON_STRINGS,
    Quote,
    Style,
    Wrap,
    Wraps,
)

_NESTED_KEY = "zkey_c"
_MARKUP = "Z<b> & c"  # A template may quote such a string in another way, as XML's CDATA.
# For each type but strings: a sample value, and a regex for its text in any language.
_VALUES: dict[str, tuple[Any, str]] = {
    "number": (7351, "7351"),
    "boolean": (True, "[Tt]rue"),
    "null": (None, "null|None"),
    "object": ({_NESTED_KEY: 7351}, r"\{[^{}]*7351\s*\}"),
    "array": ([7351], r"\[\s*7351\s*\]"),
}
_OBJECT_OF_ARGUMENTS = re.compile(
    rf"""(.*)(\{{\s*["']{FIRST_KEY}["']\s*:\s*["']{FIRST_VALUE}(["']\s*\}}))""", re.DOTALL
)


class ArgumentsSyntax(NamedTuple):
    after_name: str  # the text between the tool's name and its arguments
    style: Style  # The caller adds what ends the call, which it finds from parallel calls.
    nested: Style
    after_last_value: str  # the text after a last string that belongs to the arguments
    sorts_keys: bool


def derive_arguments(samples: Samples) -> ArgumentsSyntax:
    """Raises ValueError if the samples have no shape that a `Style` can describe."""
    call = samples.calls([SIMPLE_CALL]).partition(FIRST_TOOL)[2]
    reversed_keys = samples.calls([(FIRST_TOOL, {SECOND_KEY: SECOND_VALUE} | SIMPLE_CALL[1])])
    sorts_keys = reversed_keys.index(FIRST_KEY) < reversed_keys.index(SECOND_KEY)
    if as_object := _OBJECT_OF_ARGUMENTS.match(call):
        after_name, text, after_last_value = as_object.groups()
        style = _style_of_object(text)
        return ArgumentsSyntax(after_name, style, style, after_last_value, sorts_keys)
    return _derive_members(samples, call)._replace(sorts_keys=sorts_keys)


def _style_of_object(text: str) -> Style:
    if "'" in text:
        return PYTHON_OR_JSON
    return INDENTED_JSON if "\n" in text else COMPACT_OR_SPACED_JSON


def _derive_members(samples: Samples, call: str) -> ArgumentsSyntax:
    """For arguments that are written key by key, in tags or as Python's keyword arguments."""
    atomizer = samples.atomizer
    before_first_key = call[: call.index(FIRST_KEY)]
    before_string, _, before_next_key = _around_value(samples, FIRST_VALUE, FIRST_VALUE)
    after_string = without_indentation(
        atomizer.common_prefix(before_next_key, call.partition(FIRST_VALUE)[2])
    )
    between_members = before_next_key.removeprefix(after_string)
    before_key = atomizer.common_suffix(before_first_key, between_members)

    around = {kind: _around_value(samples, *sample) for kind, sample in _VALUES.items()}
    after_key = atomizer.common_prefix(before_string, around["number"][0])
    if not after_key or not after_string:
        raise ValueError("nothing marks the end of a key or of a string")
    wraps = {
        kind: Wrap(before.removeprefix(after_key), after.removesuffix(between_members))
        for kind, (before, _, after) in around.items()
    }
    string = Quote(before_string.removeprefix(after_key), after_string)
    before_markup, _, after_markup = _around_value(samples, _MARKUP, re.escape(_MARKUP))
    markup = Quote(
        before_markup.removeprefix(after_key), after_markup.removesuffix(between_members)
    )
    is_python = before_first_key.endswith("(") and after_key.startswith("=")
    if is_python and not (string.before in ("'", '"') and between_members.startswith(",")):
        # The template has left out quotes or commas, which its model would write.
        raise ValueError("the calls look like Python, but are not")
    writes_python = is_python or around["boolean"][1] == "True"
    style = Style(
        keys=(Quote(with_wildcards(before_key), with_wildcards(after_key)),),
        key_character=r"[^\n]" if before_key.strip() else r"[\w.-]",
        strings=PYTHON_STRINGS if is_python else tuple(dict.fromkeys([markup, string])),
        braces=Wrap(),
        comma=with_wildcards(between_members.removesuffix(before_key)),
        around=Wraps(**wraps),
        literals=JSON_LITERALS + PYTHON_LITERALS if writes_python else JSON_LITERALS,
    )
    nested_object = around["object"][1]
    if is_python:
        nested = PYTHON_OR_JSON
    elif re.search(f"[\"']{_NESTED_KEY}", nested_object):
        nested = _style_of_object(nested_object)
    else:
        nested = style._replace(braces=Wrap("{", "}"))
    after_name = before_first_key.removesuffix(before_key)
    return ArgumentsSyntax(after_name, style, nested, after_string, sorts_keys=False)


def _around_value(samples: Samples, value: Any, spelling: str) -> tuple[str, str, str]:
    """Splits the text between two keys into what precedes the value, the value, and the rest."""
    text = samples.calls([(FIRST_TOOL, {FIRST_KEY: value, SECOND_KEY: SECOND_VALUE})])
    # The value is the last match, because a tag before it may name its type, as `type="null"`.
    found = re.search(f"{FIRST_KEY}(.*)({spelling})(.*?){SECOND_KEY}", text, re.DOTALL)
    if found:
        return found[1], found[2], found[3]
    if value is None:  # The template leaves a null out. The model would write it as a number.
        return _around_value(samples, *_VALUES["number"])
    raise ValueError(f"the template does not write the value {value!r}")
