"""The base of every validated, user-facing record."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from protocol.errors import InputError


class Strict(BaseModel):
    """Immutable, with unknown keys and non-finite numbers refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @classmethod
    def checked(cls, raw: Any, where: str = "") -> Self:
        """Validate `raw`, or raise an `InputError` that names the first fault."""
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if first["type"] == "extra_forbidden":
                cause = "unknown key"
                section = cls.model_fields.get(key.rpartition(".")[0])
                if section and isinstance(section.default, BaseModel):
                    cause += f"; there are {', '.join(type(section.default).model_fields)}"
            elif first["type"] in ("value_error", "missing"):
                cause = first["msg"].removeprefix("Value error, ")
            else:
                cause = f"{first['msg']}, not {first['input']!r:.80}"
            raise InputError(": ".join(part for part in (where, key, cause) if part)) from None
