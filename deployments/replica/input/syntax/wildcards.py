"""Puts placeholders in the parts of a sample's markers that a model is free to write otherwise."""

import re

from deployments.replica.input.syntax.samples import CALL_IDS, FIRST_TOOL

PAD = "«pad»"  # any whitespace, or none

# Such whitespace is often a slip in the template's source, which the model has never written.
_INDENTATION = re.compile(r"\s*[ \t]{2}\s*|\s*\n[ \t]\s*")
_CALL_NUMBER = re.compile(r'(?<=[:="#])\d+\b')


def with_wildcards(marker: str) -> str:
    for call_id in CALL_IDS:
        marker = marker.replace(call_id, "«call_id»")
    marker = _CALL_NUMBER.sub("«number»", marker.replace(FIRST_TOOL, "«name»"))
    return _INDENTATION.sub(PAD, marker)


def with_optional_start(marker: str) -> str:
    """As `with_wildcards`, and any whitespace that the marker starts with becomes optional."""
    return PAD + with_wildcards(marker.lstrip()) if marker[:1].isspace() else with_wildcards(marker)


def without_indentation(marker: str) -> str:
    """Drops the whitespace at the marker's end, if `with_wildcards` would make it optional."""
    return marker.rstrip() if with_wildcards(marker).endswith(PAD) else marker
