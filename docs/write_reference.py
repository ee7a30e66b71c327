"""Write reference.md from the commands' help and the config's docstrings.

python docs/write_reference.py
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from aso_ray.cli import app
from aso_ray.config.schema import TrainingConfig, sections_of
from aso_ray.workloads import WORKLOADS, find_workload
from aso_ray.workloads.base import WorkloadConfig

INTRODUCTION = """\
# Reference

Written by `python docs/write_reference.py`. A default here is the key's own; a preset may set
another. [Running](running.md) explains how presets, files and overrides combine.
"""


def commands() -> Iterator[str]:
    yield "## Commands"
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        arguments = [each.metavar for each in command.params if not each.opts[0].startswith("-")]
        yield f"\n### `aso-ray {' '.join([name, *arguments])}`\n\n{command.help}"
        options = [each for each in command.params if each.opts[0].startswith("-")]
        if options:
            yield "\n| Option | |\n|---|---|"
        for option in options:
            usage = " ".join(filter(None, [option.opts[0], option.metavar]))
            default = f" Default: `{option.default}`." if option.default else ""
            yield f"| `{usage}` | {option.help}{default} |"


def keys(title: str, section: type[BaseModel], shared: tuple[str, ...] = ()) -> Iterator[str]:
    yield f"\n## {title}\n\n| Key | Default | |\n|---|---|---|"
    for name, field in section.model_fields.items():
        if name not in shared:
            yield from rows(name, field)


def rows(key: str, field: FieldInfo, only: str = "") -> Iterator[str]:
    choices = sections_of(field)
    if not choices:
        default = "" if field.is_required() else f"`{json.dumps(field.default)}`"
        values = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{v}`' for v in values)}." if len(values) > 1 else ""
        yield f"| `{key}` | {default} | {only}{text(field)}{listed} |"
    elif len(choices) == 1:
        for name, inner in choices[0].model_fields.items():
            yield from rows(f"{key}.{name}", inner)
    else:
        yield from choice_rows(key, choices)


def choice_rows(key: str, choices: list[type[BaseModel]]) -> Iterator[str]:
    """Each name, then each key once, with the names that have it."""
    owners: dict[tuple[str, str, str], tuple[FieldInfo, list[str]]] = {}
    for choice in choices:
        names = get_args(choice.model_fields["name"].annotation)
        yield f"| `{key}.name={','.join(names)}` | | {text(choice.model_fields['name'])} |"
        for name, field in choice.model_fields.items():
            if name != "name":
                owners.setdefault((name, text(field), str(field.default)), (field, []))[1].extend(
                    names
                )
    for (name, *_), (field, names) in owners.items():
        yield from rows(f"{key}.{name}", field, f"({', '.join(names)}) ")


def text(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def reference() -> str:
    lines = [INTRODUCTION, *commands(), *keys("Keys of every run", WorkloadConfig)]
    lines += keys("Methods, clusters and checkpoints", TrainingConfig)
    for name in WORKLOADS:
        shared = tuple(WorkloadConfig.model_fields)
        lines += keys(f"Keys of `workload: {name}`", find_workload(name).config_type, shared)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
