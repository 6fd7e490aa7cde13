"""What a setting can say of itself, and the checking of a group of them."""

import sys
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from rs_lightning.errors import InputError


class Trait(Enum):
    """Goes in a setting's `Annotated` type."""

    COSMETIC = auto()  # it cannot change the result, so it is no part of a run's identity
    ROWS = auto()  # it may change which rows are held out, as any option of a data source may
    SAME_ROWS = auto()  # an option of a data source that only says how to read or feed the rows
    UNORDERED = auto()  # one name, or a list of them in any order


def wanted(description: str, **limits: Any) -> Any:
    """`description` completes the sentence "The setting must be ..."."""
    return Field(description=description, **limits)


def whole(least: int, most: int, otherwise: str = "") -> Any:
    return wanted(f"a whole number from {least} to {most:,}{otherwise}", ge=least, le=most)


Number = Annotated[int | float, Field(ge=0, le=sys.float_info.max)]
Flag = Annotated[bool, wanted("true or false")]


class Settings(BaseModel):
    """Frozen and checked. Keys that no field declares are kept as they come.

    conf/ holds the defaults. A field's own default is what a config without that key means, and stored runs rely on
    it: give a new setting the value that runs had before it existed, and never change it.
    """

    model_config = ConfigDict(frozen=True, strict=True, extra="allow")

    @classmethod
    def of(cls, plain: Mapping[str, Any], prefix: str = "") -> Self:
        try:
            return cls.model_validate(plain)
        except ValidationError as invalid:
            error = invalid.errors()[0]
        if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
            raise cause
        fields, path, value = dict(cls.dotted_fields()), [str(step) for step in error["loc"]], plain
        while ".".join(path) not in fields:  # the last steps name a member of a union or a list
            path.pop()
        for step in path:
            value = value.get(step, "null")
        key = ".".join(path)
        raise InputError(f"{prefix}{key} must be {fields[key].description}. Got {prefix}{key}={value}.")

    @classmethod
    def dotted_fields(cls) -> Iterator[tuple[str, FieldInfo]]:
        for name, field in cls.model_fields.items():
            yield name, field
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                yield from ((f"{name}.{key}", inner) for key, inner in field.annotation.dotted_fields())

    def plain(self) -> dict[str, Any]:
        """As JSON values, with the keys that it was given."""
        return self.model_dump(exclude_unset=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        defaults = {name: field.default for name, field in cls.model_fields.items() if not field.is_required()}
        return {key: defaults.get(key) if value is None else value for key, value in given.items()}
