"""A run's typed config, and what to tell a user whose config does not fit it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from aso_ray.cluster.layout import ClusterConfig
from aso_ray.core.errors import InputError, suggestion
from aso_ray.core.files import before_pattern
from aso_ray.core.objects import AnyPath
from aso_ray.core.registry import Registry, load_plugin
from aso_ray.core.settings import Settings, local_path, without_any_secrets
from aso_ray.methods.base import METHODS, MethodConfig
from aso_ray.store.checkpoints import CheckpointConfig
from aso_ray.workloads import find_workload
from aso_ray.workloads.base import WorkloadConfig


class TrainingConfig(Settings):
    """The sections that are the same for every workload."""

    method: Annotated[MethodConfig, METHODS] = Field({"name": "aso"}, validate_default=True)
    cluster: ClusterConfig = ClusterConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()


@dataclass(frozen=True)
class Config:
    task: WorkloadConfig
    """What is learned."""
    training: TrainingConfig
    """How, and where."""

    @classmethod
    def from_dict(cls, tree: dict[str, Any]) -> "Config":
        if plugin := tree.get("plugin_path"):
            load_plugin(local_path(str(plugin), "plugin_path").absolute())
        task_type = find_workload(tree.get("workload")).config_type
        training = {key: tree[key] for key in TrainingConfig.model_fields if key in tree}
        task = {key: value for key, value in tree.items() if key not in training}
        try:
            return cls(task_type.model_validate(task), TrainingConfig.model_validate(training))
        except ValidationError as error:
            known = [*dotted_keys(task_type), *dotted_keys(TrainingConfig)]
            raise InputError(without_any_secrets(_explain(error.errors(), tree, known))) from None

    def to_dict(self, given_only: bool = False) -> dict[str, Any]:
        task, training = (
            part.model_dump(mode="json", exclude_unset=given_only)
            for part in (self.task, self.training)
        )
        return task | training

    def input_paths(self) -> dict[str, AnyPath]:
        """The files and folders that the run reads, by key."""
        paths = {key: value for key, value in _values(self.task) if key.endswith("path")}
        for key, listed in list(paths.items()):
            if isinstance(listed, list):
                paths |= {f"{key}[{place}]": path for place, path in enumerate(listed)}
        return {key: before_pattern(it) for key, it in paths.items() if isinstance(it, AnyPath)}


def _values(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _values(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def sections_of(field: FieldInfo) -> list[type[BaseModel]]:
    """The config classes that a field may hold."""
    for registry in field.metadata:
        if isinstance(registry, Registry):
            return list(dict.fromkeys(registry.choices().values()))
    return list(_sections_in(field.annotation))


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)


def dotted_keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        for inner in sections_of(field):
            yield from dotted_keys(inner, f"{prefix}{name}.")


def _explain(problems: list[ErrorDetails], tree: dict[str, Any], known: list[str]) -> str:
    # A mistyped key also shows up as a missing one; the typo is the news.
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    key, choice = _locate(problem, tree)
    value = problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            while isinstance(value, dict) and value:
                inner, value = next(iter(value.items()))
                key += f".{inner}"
            if key in known:
                return f"{key}: not a setting of {choice}"
            return f"{key}: unknown key{_suggestion(key, known)}"
        case "missing":
            return f"{key}: needs a value, as in {key}=..."
        case "unknown_name":
            if "name" not in value:
                return f"{key}.name: needs a value"
            return f"{key}.name: {problem['msg']}, not {value['name']!r}"
        case "value_error":
            return f"{key or 'config'}: {problem['ctx']['error']}"
        case "model_type" | "model_attributes_type":
            example = next((other for other in known if other.startswith(f"{key}.")), key)
            return f"{key}: is a section, not {value!r}; set a key in it, such as {example}"
    if value is None:
        return f"{key}: needs a value, as in {key}=..."
    return f"{key}: {problem['msg'][0].lower()}{problem['msg'][1:]}, not {value!r}"


def _locate(problem: ErrorDetails, tree: Any) -> tuple[str, str]:
    """The dotted key of a problem, less the names of union members that pydantic weaves in."""
    path: list[str] = []
    choice = "this choice"
    for depth, part in enumerate(problem["loc"], start=1):
        if isinstance(tree, dict) and "name" in tree:
            choice = f"{'.'.join(path)}.name={tree['name']}"
        if isinstance(tree, dict) and part in tree:
            path.append(str(part))
            tree = tree[part]
        elif problem["type"] == "missing" and depth == len(problem["loc"]):
            path.append(str(part))
    return ".".join(path), choice


def _suggestion(key: str, known: list[str]) -> str:
    """A key with the same last part, or one of the same section whose last part is close."""
    section, _, leaf = key.rpartition(".")
    parted = [other.rpartition(".") for other in known]
    if same_leaf := ["".join(parts) for parts in parted if parts[2] == leaf]:
        return suggestion(key, same_leaf, closeness=0)
    beside = [other for parent, _, other in parted if parent == section]
    return suggestion(leaf, beside, prefix=key.removesuffix(leaf)) or suggestion(key, known, 0.85)
