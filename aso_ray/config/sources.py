"""Reading presets, YAML files and overrides, and laying them over one another."""

import copy
import csv
import os
import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from aso_ray.config.schema import Config
from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath, ObjectPath
from aso_ray.core.settings import URL, flatten, without_any_secrets, without_secrets

Tree = dict[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]

# A checkout keeps its presets beside the package; a wheel has them inside it.
_installed = find_spec("aso_ray.presets")
PRESETS = (
    Path(_installed.origin).parent
    if _installed and _installed.origin
    else Path(__file__).parents[2] / "configs"
)
# Keys whose values are the user's own text, however much it looks like YAML.
TEXT_KEYS = re.compile(r"(^|[._])(path|cache|address)$")
MOST_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """YAML as people write it: 1e-3 is a number, and a key given twice is a mistake."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Anchors within anchors can make a few lines stand for billions of values."""
        waiting, count = [node], 0
        while waiting:
            if isinstance(inner := waiting.pop(), yaml.SequenceNode):
                waiting += inner.value
            elif isinstance(inner, yaml.MappingNode):
                waiting += [part for pair in inner.value for part in pair]
            if (count := count + 1) + len(waiting) > MOST_VALUES:
                raise yaml.YAMLError(
                    f"holds over {MOST_VALUES:,} values: look for anchors that nest or name "
                    "themselves"
                )
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def load_config(source: str | AnyPath, overrides: Overrides = ()) -> Config:
    """`source` is a YAML file or a preset's name; overrides are `key=value` or a mapping."""
    tree = read_tree(source)
    if "sweep" in tree:
        raise InputError(f"{source} describes a sweep: run it with `aso-ray sweep`")
    return resolve(tree, parse_overrides(overrides))


def resolve(tree: Tree, overrides: Tree) -> Config:
    """The file, then its `when` entries for the choices made, then the user's overrides."""
    tree = copy.deepcopy(tree)
    cases = tree.pop("when", None) or {}
    chosen = copy.deepcopy(tree)
    _override(chosen, overrides)
    _override(tree, {key: value for key, value in overrides.items() if key.endswith(".name")})
    for condition, settings in cases.items():
        if _holds(condition, chosen):
            _override(tree, flatten(settings))
    _override(tree, overrides)
    return Config.from_dict(tree)


def read_tree(source: str | AnyPath, beside: AnyPath = Path(), depth: int = 0) -> Tree:
    """A file's keys over those of whatever it `extends`."""
    path = _find(source, beside)
    if depth > 20:
        raise InputError(f"{path}: `extends` goes round in a circle")
    try:
        with path.open("rb") as file:
            own = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: {without_any_secrets(' '.join(str(error).split()))}") from None
    if not isinstance(own, dict) or not isinstance(own.get("when", {}), dict):
        raise InputError(f"{path}: expected lines of `key: value`")

    parent = own.pop("extends", None)
    tree = read_tree(str(parent), path.parent, depth + 1) if parent else {}
    cases, sweep = own.pop("when", {}), own.pop("sweep", None)
    settings = flatten(own)
    # What a file sets itself outranks the special cases that it inherits.
    inherited = {
        condition: {key: value for key, value in flatten(case).items() if key not in settings}
        for condition, case in tree.pop("when", {}).items()
    }
    _override(tree, settings)
    tree["when"] = inherited
    for condition, case in cases.items():
        tree["when"][condition] = inherited.pop(condition, {}) | flatten(case)
    return tree if sweep is None else tree | {"sweep": sweep}


def parse_overrides(overrides: Overrides) -> Tree:
    if isinstance(overrides, Mapping):
        return flatten(overrides)
    return flatten({key: parse_value(key, text) for key, text in map(split_override, overrides)})


def split_override(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not key or not equals or URL.match(key):
        raise InputError(f"{without_secrets(override)}: expected key=value, as in data.path=...")
    return key, text


def parse_value(key: str, text: str) -> Any:
    """A number, boolean, null, list or mapping where `text` is one; otherwise the text itself."""
    if text == "null":
        return None
    if key == "data.path" and re.fullmatch(r"\[.*[,/].*\]", text) and not os.path.lexists(text):
        return next(csv.reader([text[1:-1]], skipinitialspace=True))
    if TEXT_KEYS.search(key):
        return text
    if text[:1] in ("[", "{") or re.fullmatch(r"true|false|[-+]?[\d_.]+([eE][-+]?\d+)?", text):
        try:
            return yaml.load(text, _Loader)
        except (yaml.YAMLError, RecursionError):
            return text
    return text


def _find(source: str | AnyPath, beside: AnyPath) -> AnyPath:
    if isinstance(source, ObjectPath):
        return source
    for path in (beside / str(Path(source).expanduser()), PRESETS / f"{source}.yaml"):
        if path.is_file():
            return path
    presets = ", ".join(sorted(path.stem for path in PRESETS.glob("*.yaml")))
    name = without_secrets(str(source))
    raise InputError(f"{name}: no such file or preset. The presets are {presets}")


def _override(tree: Tree, settings: Tree) -> None:
    """Set dotted keys. A new `name` first clears its section, whose keys were the old choice's."""
    for key in sorted(settings, key=lambda key: not key.endswith(".name")):
        *parents, leaf = key.split(".")
        section = tree
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        if leaf == "name" and section.get(leaf, settings[key]) != settings[key]:
            section.clear()
        section[leaf] = settings[key]


def _holds(condition: str, tree: Tree) -> bool:
    """`a=x,y b=z` holds where a is x or y, and b is z. An option that ends in * is a prefix."""
    flat = flatten(tree)
    tests = map(split_override, str(condition).split())
    return all(
        any(_fits(flat.get(key), parse_value(key, option)) for option in options.split(","))
        for key, options in tests
    )


def _fits(value: Any, option: Any) -> bool:
    if value is not None and isinstance(option, str) and option.endswith("*"):
        return str(value).startswith(option[:-1])
    return value == option
