"""The base of every config section, and configs as dotted keys."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainSerializer, PlainValidator

from aso_ray.core.errors import InputError
from aso_ray.core.objects import CREDENTIALS, STORE_URL, AnyPath, ObjectPath

# With one slash too, which is what Path leaves of two.
URL = re.compile(r"(?i)\b[a-z][a-z\d+]+:/\S+")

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
    """A URL as its scheme, host and port: cameras take passwords in every other part. Other text
    is left as it is, and so is a path in object storage."""
    if not URL.match(text) or (STORE_URL.fullmatch(text) and not CREDENTIALS.fullmatch(text)):
        return text
    scheme, rest = re.split(r":/+", text, maxsplit=1)
    authority, tail = re.match(r"([^/?#]*)(.*)", rest, re.DOTALL).groups()  # type: ignore[union-attr]
    # An @ further on may end a password that has a slash in it, or be part of one in the path.
    return f"{scheme}://{'...' if '@' in tail else authority.rpartition('@')[2]}"


def shown(value: Any) -> str:
    """A setting as text, without secrets."""
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value))}]"
    return without_secrets(str(value))


def holds_secret(value: Any) -> bool:
    return any(map(holds_secret, value)) if isinstance(value, list) else shown(value) != str(value)


def without_passwords(tree: Any) -> Any:
    """A config, with each of its URLs `without_secrets`."""
    if isinstance(tree, dict):
        return {key: without_passwords(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(without_passwords, tree))
    return without_secrets(tree) if isinstance(tree, str) else tree


def without_any_secrets(message: str) -> str:
    """For a message that repeats what the user typed."""
    return URL.sub(lambda url: without_secrets(url[0]), message)


def local_path(value: str | Path, key: str) -> Path:
    """`Path` would take s3://bucket for a folder called `s3:`."""
    try:
        return _refuse_url(Path(value)).expanduser()
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None


def any_path(value: str | AnyPath, key: str) -> AnyPath:
    """A local path, or one in object storage."""
    try:
        return _any_path(value)
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None


def _any_path(value: Any) -> AnyPath:
    if not isinstance(value, str | os.PathLike | ObjectPath):
        raise ValueError(f"expected a path, not {value!r}")
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if stored := ObjectPath.parse(text):
        return stored
    if URL.match(text):
        raise ValueError(f"{without_secrets(text)} is a URL, and not of object storage")
    return Path(text).expanduser()


def _refuse_url(path: Path) -> Path:
    if URL.match(str(path)):
        raise ValueError(f"{without_secrets(str(path))} is a URL, and this must be a local path")
    return path


def absolute(path: Path) -> Path:
    """So that a saved config means the same from any folder."""
    return _refuse_url(path).expanduser().absolute()


def _as_text(paths: Any) -> str | list[str]:
    return list(map(str, paths)) if isinstance(paths, list) else str(paths)


def absolute_or_stored(value: Any) -> AnyPath:
    return _any_path(value).absolute()


AS_TEXT = PlainSerializer(_as_text, when_used="json")
UserPath = Annotated[Path, AfterValidator(absolute)]
DataPath = Annotated[AnyPath, PlainValidator(absolute_or_stored), AS_TEXT]


def identity(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted keys that make two runs the same run."""
    return {key: v for key, v in flatten(tree).items() if not key.startswith(PLACEMENT_KEYS)}
