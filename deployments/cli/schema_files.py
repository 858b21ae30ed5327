"""Reads the JSON or YAML that `strictserve check` is given."""

import json
import re
from pathlib import PurePath
from typing import Any, ClassVar

import yaml

from processors.errors import SchemaError
from processors.schema.source.client_schema import refuse_constant, serialise
from processors.schema.source.exact_numbers import parse_float

_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """Knows JSON's scalars alone. PyYAML would also convert `no`, `12:30` and `2025-01-31`."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [
            (f"tag:yaml.org,2002:{kind}", re.compile(f"({pattern})$"))
            for kind, pattern in _PLAIN_SCALARS.items()
        ]
    }


def as_json(text: str, file: str) -> str:
    """Raises SchemaError. Broken JSON is often valid YAML, so only one of them is tried."""
    suffix = PurePath(file).suffix.lower()
    looks_like_json = suffix == ".json" or text.lstrip().startswith(("{", "["))
    language = "JSON" if looks_like_json and suffix not in (".yaml", ".yml") else "YAML"
    if not text.strip():
        raise SchemaError("invalid_schema", "the input is empty")
    try:
        if language == "JSON":
            return serialise(
                json.loads(text, parse_float=parse_float, parse_constant=refuse_constant)
            )
        return serialise(yaml.load(text, _Loader))
    except (ValueError, yaml.YAMLError) as error:
        raise SchemaError("invalid_schema", f"this is not {language}: {_cause(error)}") from None
    except RecursionError:
        raise SchemaError("schema_too_complex", "the input is nested too deeply") from None


def _cause(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (place := error.problem_mark):
        return f"{error.problem}: line {place.line + 1} column {place.column + 1}"
    return str(error)
