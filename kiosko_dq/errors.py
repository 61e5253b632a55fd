"""Exceptions whose message is written for the user. Any other exception is a bug."""

from typing import Literal


class KioskoError(Exception):
    """The base class of every error that the user can correct."""


class ReadError(KioskoError):
    """A file cannot be read as a table."""


class AmbiguousFormatError(ReadError):
    """A column can be parsed in several ways, and only the user knows which one is right."""

    def __init__(
        self, message: str, setting: Literal["decimal", "date_order"], choices: tuple[str, ...]
    ) -> None:
        super().__init__(message, setting, choices)
        self.question = message
        self.setting = setting
        self.choices = choices

    def __str__(self) -> str:
        option = f"--{self.setting.replace('_', '-')}"
        alternatives = " or ".join(f"{option} {choice}" for choice in self.choices)
        return (
            f"{self.question} Pass {alternatives}, or set reading.{self.setting} in the contract."
        )


class ContractError(KioskoError):
    """A contract or an option is invalid."""


class SettingError(ContractError, ValueError):
    """A `Reading`, an `Approval` or a `Contract` was constructed with an invalid value."""


class StorageError(KioskoError):
    """A saved run, a saved source or an output file cannot be found, read or written."""


class ClusterError(KioskoError):
    """A Dask cluster cannot be reached, or cannot run the tasks."""


class PublishError(KioskoError):
    """A Delta table cannot be read or written."""
