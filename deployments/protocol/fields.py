"""The base of all request models, and the ways a field is declared."""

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
    """From a validator. `path` leads from the value in hand to the one at fault."""
    raise PydanticCustomError("refused", "{rule}", {"code": code, "path": path, "rule": rule})


def require(data: dict[str, Any], name: str) -> None:
    """From `check_shape`, for a field that only some values of another one need."""
    if name not in data:
        refuse("missing_required_parameter", "this field is required", name)


def refused(why: str, but: Any = None) -> Any:
    """A field for a feature that we lack. `but` is a value that asks nothing of it."""

    def check(value: Any) -> Any:
        return value if value == but else refuse("unsupported_parameter", why)

    unless = "" if but is None else f", unless `{json.dumps(but)}`"
    field: Any = Field(None, description=f"Refused{unless}: {why}.")
    field.metadata.append(AfterValidator(check))
    return field


def inert() -> Any:
    return Field(None, description="Accepted. It cannot change the output here.")


class Unknown(NamedTuple):
    """The keys of one object that its model does not know."""

    keys: list[str]
    may_be_ignored: bool


class RequestModel(BaseModel):
    """Strict types, no unknown fields, and `null` means absent."""

    # Given a dict as its context, validation lets unknown fields pass, and notes them there by the
    # `id` of their object. `ignores_unknown` says that they may pass whatever the config.
    ignores_unknown: ClassVar[bool] = False

    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    @cache
    def spellings(cls) -> dict[str, list[str]]:
        """Each field's names in a request. Of those that are sent, the first wins."""
        return {
            name: list(map(str, alias.choices))
            if isinstance(alias := field.validation_alias, AliasChoices)
            else [field.alias or name]
            for name, field in cls.model_fields.items()
        }

    @classmethod
    @cache
    def aliased(cls) -> dict[str, list[str]]:
        """The fields that have several names."""
        return {field: names for field, names in cls.spellings().items() if len(names) > 1}

    @classmethod
    @cache
    def _known(cls) -> frozenset[str]:
        return frozenset(name for names in cls.spellings().values() for name in names)

    @model_validator(mode="before")
    @classmethod
    def _present(cls, data: Any, info: ValidationInfo) -> Any:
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
    def check_shape(cls, data: dict[str, Any]) -> None:
        """A hook for faults that explain more than an unknown or mistyped field would."""


class LenientModel(RequestModel):
    """Clients append a reply as they got it, with whatever their SDK has added."""

    model_config = ConfigDict(extra="ignore")
