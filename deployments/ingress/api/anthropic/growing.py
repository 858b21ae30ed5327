"""Anthropic's clients send new fields with each release, and to every server."""

from difflib import get_close_matches
from itertools import islice
from typing import Any

from pydantic import ConfigDict

from deployments.protocol.fields import Fields, refuse

_ALIKE = 0.88  # of difflib's 1: about one slip in ten letters
_MOST_COMPARED = 100


class Growing(Fields):
    """Ignores unknown fields, but not a misspelt one, which could drop a schema in silence."""

    model_config = ConfigDict(extra="ignore")

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        unknown = (key for key in data if key not in cls._known())
        for key in islice(unknown, _MOST_COMPARED):
            if meant := get_close_matches(key[:100], cls._known(), n=1, cutoff=_ALIKE):
                refuse("unknown_parameter", f"there is no such field; '{meant[0]}' is one", key)
