"""The Pydantic base class of read options, contracts and other user-written settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from kiosko_dq.errors import SettingError


class StrictModel(BaseModel):
    """A frozen model that rejects unknown keys, so that a misspelled key is never ignored."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise SettingError(_describe_first_error(type(self), error)) from error

    # Without this flag Pydantic would call `__init__` for each nested model too, and an error in
    # a contract would lose its key path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def _describe_first_error(model_class: type[BaseModel], error: ValidationError) -> str:
    details = error.errors()[0]
    remedy = details["msg"].removeprefix("Value error, ").replace("Input should", "this should")
    if details["type"] == "extra_forbidden" and len(details["loc"]) == 1:
        remedy = f"this is not known. Use one of: {', '.join(model_class.model_fields)}"
    key_path = ".".join(map(str, details["loc"]))
    return ": ".join(filter(None, [model_class.__name__, key_path, f"{remedy}."]))
