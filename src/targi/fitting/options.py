"""The user's options for a fit. This module imports no torch, so that the command validates them early."""

from dataclasses import dataclass
from typing import Literal

from targi.errors import TargiError


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The keywords of `fit` that have the same names, and the interface in whose syntax errors name them."""

    text_model: str | None = None
    text_prompt: str | None = None
    structure_only: bool = False
    device: str | None = None
    caller: Literal["python", "command"] = "python"

    def __post_init__(self) -> None:
        if self.text_model and self.structure_only:
            raise TargiError(
                f"{self.format_option('text_model')} cannot be combined with {self.format_option('structure_only')}"
            )
        if self.text_prompt is not None and not self.text_model:
            required_name = "--text-model" if self.caller == "command" else "text_model"
            raise TargiError(f"{self.format_option('text_prompt')} requires {required_name}")

    def format_option(self, name: str) -> str:
        """Return the option `name` with its value, as the user wrote it."""
        value = getattr(self, name)
        if self.caller == "python":
            return f"{name}={value!r}"
        flag = f"--{name.replace('_', '-')}"
        return flag if value is True else f"{flag} {value!r}"
