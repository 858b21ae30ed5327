"""The base class of all request models, and helpers that declare their fields."""

import json
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, NoReturn, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from deployments.protocol.errors import Code

T = TypeVar("T")
Items = Annotated[list[T], Field(fail_fast=True)]


def refuse(code: Code, rule: str, *path: str | int) -> NoReturn:
    """Fails a pydantic validator. `path` leads from the validated value to the faulty one."""
    raise PydanticCustomError("refused", "{rule}", {"code": code, "path": path, "rule": rule})


def require(data: dict[str, Any], name: str) -> None:
    """Fails `check_shape` if a field is missing that the value of another field makes necessary."""
    if name not in data:
        refuse("missing_required_parameter", "this field is required", name)


def refused(why: str, but: Any = None) -> Any:
    """Declares a field of a feature that we lack. Only the value `but`, its "off", is accepted."""

    def check(value: Any) -> Any:
        return value if value == but else refuse("unsupported_parameter", why)

    unless = "" if but is None else f", unless `{json.dumps(but)}`"
    field: Any = Field(None, description=f"Refused{unless}: {why}.")
    field.metadata.append(AfterValidator(check))
    return field


def no_effect() -> Any:
    """Declares a field that is accepted and has no effect."""
    return Field(None, description="Accepted. It cannot change the output here.")


class Unknown(NamedTuple):
    """The keys of one JSON object that its request model does not declare."""

    keys: list[str]
    may_be_ignored: bool


class RequestModel(BaseModel):
    """A part of a request. Types are strict, unknown fields are refused, and null means absent."""

    # If validation is given a dict as its context, it does not refuse unknown fields. It records
    # them there, under the `id` of their object, and the caller decides. `ignores_unknown` tells
    # the caller that this model ignores them even if the server's config does not.
    ignores_unknown: ClassVar[bool] = False

    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    @cache
    def spellings(cls) -> dict[str, list[str]]:
        """Maps each field to its names in a request. If several are sent, the first one wins."""
        return {
            name: list(map(str, alias.choices))
            if isinstance(alias := field.validation_alias, AliasChoices)
            else [field.alias or name]
            for name, field in cls.model_fields.items()
        }

    @classmethod
    @cache
    def aliased(cls) -> dict[str, list[str]]:
        """Returns `spellings` for only the fields that have several names."""
        return {field: names for field, names in cls.spellings().items() if len(names) > 1}

    @classmethod
    @cache
    def _known(cls) -> frozenset[str]:
        return frozenset(name for names in cls.spellings().values() for name in names)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        present = {key: value for key, value in data.items() if value is not None}
        cls.check_shape(present)
        if cls.model_config["extra"] == "forbid" and not cls._known().issuperset(present):
            unknown = [key for key in present if key not in cls._known()]
            if info.context is None:
                refuse("unknown_parameter", "there is no such field", unknown[0])
            info.context[id(data)] = Unknown(unknown, cls.ignores_unknown)
            return {key: value for key, value in present.items() if key in cls._known()}
        return present

    @classmethod
    def adapt(cls, body: dict[str, Any]) -> list[str]:
        """A hook that changes a body before validation. Returns the paths that it left out."""
        return []

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        """A hook that runs before field validation, for checks that give a clearer error."""


class LenientModel(RequestModel):
    """Ignores unknown fields, because clients send a reply back with all that their SDK added."""

    model_config = ConfigDict(extra="ignore")
