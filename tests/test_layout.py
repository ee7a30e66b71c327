"""The package's shape, as docs/architecture.md draws it."""

import ast
import re
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import aso_ray

PACKAGE = Path(aso_ray.__file__).parent
LAYERS = [
    *("__main__", "cli", "river", "__init__", "api", "reports", "training", "config", "cluster"),
    *("store", "workloads", "streams", "methods", "kernels", "core"),
]
MODULES = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}


def imports(text):
    """Dotted names, those inside functions too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def importers(package):
    """The modules that import a package or anything in it."""
    pattern = re.compile(rf"{re.escape(package)}(\.|$)")
    return {path for path, text in MODULES.items() if any(map(pattern.match, imports(text)))}


def layer_of(path):
    return path.parts[0].removesuffix(".py")


def test_imports_point_down_the_page():
    assert {layer_of(path) for path in MODULES} == set(LAYERS)
    for place, layer in enumerate(LAYERS):
        below = [it for it in importers(f"aso_ray.{layer}") if layer_of(it) in LAYERS[place + 1 :]]
        assert below == [], f"these import {layer}, which is above them"


def test_only_the_cluster_knows_ray():
    assert {layer_of(path) for path in importers("ray")} == {"cluster"}


def test_generic_code_knows_no_workload():
    for name in ("ssl", "tabular", "custom", "markov"):
        users = importers(f"aso_ray.workloads.{name}")
        assert {layer_of(path) for path in users} <= {"workloads", "api", "river"}
        assert {path.parts[1] for path in users if layer_of(path) == "workloads"} == {name}


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    needs = [*project["dependencies"], *project["optional-dependencies"]["river"]]
    declared = {re.match(r"[\w-]+", need)[0] for need in needs}
    imported = {name.partition(".")[0] for text in MODULES.values() for name in imports(text)}
    homes = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"aso_ray"}
    assert {homes[name][0].lower().replace("_", "-") for name in outside} == declared


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in MODULES)
    assert counts[Path()] <= 4
    assert max(counts.values()) <= 16, counts.most_common(1)


def test_a_class_name_has_one_meaning():
    names = Counter(re.findall(r"(?m)^class ([A-Z]\w+)", "\n".join(MODULES.values())))
    assert [name for name, count in names.items() if count > 1] == []
