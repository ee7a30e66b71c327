"""Parts that a config chooses by name: methods, objectives, models and sources."""

import importlib
import importlib.util
import pkgutil
import runpy
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

from pydantic_core import PydanticCustomError, core_schema

from aso_ray.core.errors import InputError
from aso_ray.core.settings import Settings

Section = TypeVar("Section", bound=Settings)


class Registry(Generic[Section]):
    """The config classes of one kind of part, by the `Literal` of their field `name`.

    Ours are found in `package`, which is imported as far as a name needs. In a config, the field
    `Annotated[Base, registry]` takes whichever class its `name` says.
    """

    def __init__(self, package: str) -> None:
        self._package = package
        self._choices: dict[str, type[Section]] = {}

    def register(self, config: type[Section]) -> type[Section]:
        """A class decorator."""
        for name in get_args(config.model_fields["name"].annotation):
            if not _is_ours(config) and _is_ours(self.choices().get(name, config)):
                raise InputError(f"{config.__name__}: aso-ray already has a part called {name!r}")
            self._choices[name] = config
        return config

    def choices(self) -> dict[str, type[Section]]:
        for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        return dict(sorted(self._choices.items()))

    def find(self, name: str) -> type[Section] | None:
        """A module of that name is tried first, since another may be slow to import."""
        module = f"{self._package}.{name}"
        if name not in self._choices and name.isidentifier() and importlib.util.find_spec(module):
            importlib.import_module(module)
        return self._choices.get(name) or self.choices().get(name)

    def __get_pydantic_core_schema__(self, annotation: Any, _: Any) -> core_schema.CoreSchema:
        as_is = core_schema.simple_ser_schema("any")
        schema = core_schema.no_info_plain_validator_function(self._validate, serialization=as_is)
        return core_schema.nullable_schema(schema) if type(None) in get_args(annotation) else schema

    def _validate(self, section: Any) -> Section | None:
        if not isinstance(section, dict):
            raise PydanticCustomError("model_type", "expected a section")
        if (config := self.find(str(section.get("name")))) is None:
            names = ", ".join(map(repr, self.choices()))
            raise PydanticCustomError("unknown_name", "expected one of {names}", {"names": names})
        return config.model_validate(section)


def load_plugin(path: Path) -> None:
    """Run a user's file, which registers parts of their own."""
    if not path.is_file():
        raise InputError(f"plugin_path: {path} is not a file")
    _run_once(path, path.read_bytes())


@cache
def _run_once(path: Path, content: bytes) -> dict[str, Any]:
    # Run rather than imported, so that its classes travel whole to nodes that lack the file.
    return runpy.run_path(str(path))


def _is_ours(config: type) -> bool:
    return config.__module__.startswith("aso_ray.")
