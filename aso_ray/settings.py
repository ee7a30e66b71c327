"""The base of every config section, and configs as dotted keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

# Absolute, so that a saved config means the same from any folder.
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]

# Keys that say where and how carefully a run goes, not what it computes.
PLACEMENT_KEYS = ("cluster.", "checkpoint.", "data.cache", "data.retry_seconds")


class Settings(BaseModel):
    """Typed, immutable and strict about unknown keys. A key's docstring is its documentation."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def without_secrets(text: str) -> str:
    """A URL without its user, password and query. Other text is left as it is."""
    return re.sub(r"^(\w+://)(?:.*@)?([^?]*).*", r"\1\2", text)


def identity(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys that make two runs the same run."""
    return {key: v for key, v in flatten(tree).items() if not key.startswith(PLACEMENT_KEYS)}
