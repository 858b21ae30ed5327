"""Applies `json_options.sources`, which says what `x-verbatim` values may be copied from."""

from dataclasses import replace

from deployments.protocol.errors import field_error
from deployments.protocol.requests import DATA_ROLES, GenerateRequest, ValidatedRequest


def with_sources(task: ValidatedRequest, indices: list[int] | None) -> GenerateRequest:
    if task.text_parts is None:
        return task.generation
    if indices is None:
        parts = tuple(part for part in task.text_parts if part.role in DATA_ROLES)
        return replace(task.generation, sources=parts)
    wanted = set(indices)
    parts = tuple(part for part in task.text_parts if part.message in wanted)
    if missing := wanted - {part.message for part in parts}:
        rule = f"there is no message with text at the index {min(missing)}"
        raise field_error("invalid_value", "json_options.sources", rule)
    return replace(task.generation, sources=parts)
