"""A request model that tolerates the new fields which each release of Anthropic's clients sends."""

from typing import Any

from deployments.protocol.fields import RequestModel, refuse

_NAMES_OF_A_SCHEMA = frozenset(["schema", "json_schema", "input_schema"])


class ForwardCompatibleModel(RequestModel):
    """Ignores an unknown field, unless it holds a schema, which the client expects enforced."""

    ignores_unknown = True

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        for key, value in data.items():
            if key not in cls._known() and _holds_a_schema({key: value}):
                rule = "there is no such field, so its schema would not be enforced"
                refuse("unknown_parameter", rule, key)


def _holds_a_schema(value: Any) -> bool:
    if isinstance(value, dict):
        return not _NAMES_OF_A_SCHEMA.isdisjoint(value) or _holds_a_schema(list(value.values()))
    return isinstance(value, list) and any(map(_holds_a_schema, value))
