"""Reads the JSON or YAML that `strictserve check` is given."""

import json
import re
from pathlib import PurePath
from typing import Any, ClassVar

import yaml

from processors.errors import SchemaError
from processors.schema.source.exact_numbers import parse_float
from processors.schema.source.schema_text import refuse_constant, serialise

_SCALAR_PATTERNS_BY_TAG = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _JsonScalarLoader(yaml.SafeLoader):
    """A YAML loader that recognises only JSON's types of scalar.

    PyYAML's own would turn `no` into a boolean, `12:30` into a number and `2025-01-31` into a date.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"))
            for tag, pattern in _SCALAR_PATTERNS_BY_TAG.items()
        ]
    }


def to_json_text(text: str, file: str) -> str:
    """Converts a file's JSON or YAML to JSON text, or raises SchemaError.

    The file's name and first character decide which language it is. Trying both would hide errors,
    because broken JSON is often valid YAML.
    """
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
        return serialise(yaml.load(text, _JsonScalarLoader))
    except (ValueError, yaml.YAMLError) as error:
        raise SchemaError(
            "invalid_schema", f"this is not {language}: {_describe_syntax_error(error)}"
        ) from None
    except RecursionError:
        raise SchemaError("schema_too_complex", "the input is nested too deeply") from None


def _describe_syntax_error(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        return f"{error.problem}: line {mark.line + 1} column {mark.column + 1}"
    return str(error)
