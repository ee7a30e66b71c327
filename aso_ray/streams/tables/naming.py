"""Calling a table's columns what the run that learned from an earlier table called them."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.formats.base import Cells, TableFile
from aso_ray.streams.tables.vocabulary import fold

log = logging.getLogger(__name__)

MOST_LISTED = 20


def known_names(schema: dict[str, Any]) -> list[str]:
    """Every column that the reader with this schema has met, whatever its role."""
    features = (name for name, _ in schema.get("columns", []))
    return list(dict.fromkeys([*schema.get("names", []), *features, schema["target"]]))


def listed(names: list[str]) -> str:
    return ", ".join(names[:MOST_LISTED]) + (", ..." if len(names) > MOST_LISTED else "")


class Renaming:
    """By name, but for case and padding. Without a header, by place, with or without the label."""

    def __init__(self, file: TableFile, earlier: dict[str, Any]) -> None:
        known, layout = known_names(earlier), file.layout
        self._exact = set(known)
        self._folded = {fold(name): name for name in known}
        self._by_place: dict[str, str] = {}
        if not layout.has_header and (names := earlier.get("names")):
            unlabelled = [name for name in names if name != earlier["target"]]
            if len(layout.names) not in (len(names), len(unlabelled)):
                raise InputError(
                    f"{file.name}: has no header, and {len(layout.names)} columns where the run "
                    f"has {len(names)}. If it has a header, set data.header=true"
                )
            chosen = names if len(layout.names) == len(names) else unlabelled
            self._by_place = dict(zip(layout.names, chosen, strict=True))
        renamed = self._rename(layout.names)
        categories = frozenset(renamed.get(name, name) for name in layout.categories)
        file.layout = replace(layout, names=list(renamed.values()), categories=categories)

    def apply(self, cells: Cells) -> Cells:
        renamed = self._rename(list(cells.columns))
        return replace(cells, columns={renamed[name]: it for name, it in cells.columns.items()})

    def _rename(self, names: list[str]) -> dict[str, str]:
        renamed, taken = {}, self._exact.intersection(names)
        for name in names:
            match = self._folded.get(fold(name), name)
            renamed[name] = self._by_place.get(name) or (name if match in taken else match)
            taken.add(match)
        return renamed


def compare_columns(
    file: TableFile,
    found: list[str],
    is_feature: Callable[[str], bool],
    earlier: dict[str, Any],
) -> None:
    """A model is given what it can use of a table, and must be able to use some of it."""
    features = [name for name, _ in earlier.get("columns", []) if is_feature(name)]
    present, known, name = set(found), set(known_names(earlier)), file.name
    if features and present.isdisjoint(features):
        raise InputError(
            f"{name}: has none of the run's feature columns ({listed(features)}). "
            f"Its columns are {listed(found)}"
        )
    if file.layout.names and (absent := [it for it in features if it not in present]):
        log.warning("%s lacks these columns, which count as missing: %s", name, listed(absent))
    if unknown := [it for it in found if is_feature(it) and it not in known]:
        log.warning("%s has columns that the run has not seen: %s", name, listed(unknown))
