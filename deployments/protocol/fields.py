"""The base of all request models, and the ways a field is declared."""

from functools import cache
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from deployments.protocol.errors import Code

T = TypeVar("T")
Items = Annotated[list[T], Field(fail_fast=True)]


def refuse(code: Code, rule: str, *path: str | int) -> NoReturn:
    """From a validator. `path` leads from the value in hand to the one at fault."""
    raise PydanticCustomError("refused", "{rule}", {"code": code, "path": path, "rule": rule})


def only(*harmless: Any, why: str) -> AfterValidator:
    """For a feature that we lack: the values that ask nothing of it pass."""

    def check(value: Any) -> Any:
        return value if value in harmless else refuse("unsupported_parameter", why)

    return AfterValidator(check)


def unsupported(why: str) -> Any:
    return Field(None, description=f"Refused with `unsupported_parameter`: {why}.")


def inert() -> Any:
    return Field(None, description="Accepted. It cannot change the output here.")


class Fields(BaseModel):
    """Strict types, no unknown fields, and `null` means absent."""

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
    def _known(cls) -> frozenset[str]:
        return frozenset(name for names in cls.spellings().values() for name in names)

    @model_validator(mode="before")
    @classmethod
    def _present(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        present = {key: value for key, value in data.items() if value is not None}
        cls.check_shape(present)
        if cls.model_config["extra"] == "forbid" and not cls._known().issuperset(present):
            unknown = next(key for key in present if key not in cls._known())
            refuse("unknown_parameter", "there is no such field", unknown)
        return present

    @classmethod
    def check_shape(cls, data: dict[str, Any]) -> None:
        """A hook for faults that explain more than an unknown or mistyped field would."""


class History(Fields):
    """Clients append a reply as they got it, with whatever their SDK has added."""

    model_config = ConfigDict(extra="ignore")
