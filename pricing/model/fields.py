"""Validated field types that the parts of a scenario share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MAX_NUMBER = 1e12


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Number = Annotated[float, Field(allow_inf_nan=False, ge=-MAX_NUMBER, le=MAX_NUMBER), BeforeValidator(_reject_bool)]
Amount = Annotated[float, Field(allow_inf_nan=False, ge=0, le=MAX_NUMBER), BeforeValidator(_reject_bool)]
Integer = Annotated[int, BeforeValidator(_reject_bool)]
Name = Annotated[str, Field(max_length=120)]


class FrozenModel(BaseModel):
    """An immutable, hashable model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)
