"""Which column is which: the label, the id, the clock, those left out, an earlier table's."""

import difflib
import logging
from dataclasses import dataclass, replace
from typing import Any

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells.spelling import fold
from aso_ray.streams.tables.config import ColumnKey, TableConfig
from aso_ray.streams.tables.formats.base import Cells, TableFile

MOST_LISTED = 20
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    target: str
    id: str | None
    ignored: frozenset[str]
    categories: frozenset[str]
    numbered: dict[str, str]
    """The columns that the config gives by number. Another table may have them elsewhere."""
    time: str | None
    weight: str | None
    key: tuple[str, ...]
    carried: tuple[str, ...]

    def is_feature(self, name: str) -> bool:
        return name not in (self.target, self.id, self.weight) and name not in self.ignored


def assign_roles(
    config: TableConfig, file: TableFile, first: Cells, earlier: dict[str, Any] | None
) -> Roles:
    """A table may lack the label and any other column that the `earlier` one had."""
    layout = file.layout
    names = layout.names or list(first.columns)
    target = earlier["target"] if earlier else None
    known = names + known_names(earlier) if earlier else names
    numbered: dict[str, str] = dict(earlier.get("numbered", {})) if earlier else {}
    # JSON Lines has no list of its columns, and neither has a schema of format 1.
    may_come_later = not earlier.get("names") if earlier else not layout.names and file.live

    def find(key: str, column: ColumnKey, optional: bool = may_come_later) -> str:
        if isinstance(column, str):
            if column in known:
                return column
            alike = {name for name in known if name.casefold() == column.strip().casefold()}
            if len(alike) == 1:
                return alike.pop()
            if column.removeprefix("-").isdecimal():
                return find(key, int(column), optional)
        elif str(column) in numbered:
            return numbered[str(column)]
        elif 1 <= abs(column) <= len(names):
            return numbered.setdefault(str(column), names[column - 1 if column > 0 else column])
        if optional or str(column) in known:
            return str(column)
        nearest = difflib.get_close_matches(str(column), names, 1, cutoff=0.7)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"its columns are {listed(names)}"
        raise InputError(f"data.{key}: {file.name} has no column {column!r}; {hint}")

    def find_all(key: str, columns: tuple[ColumnKey, ...]) -> frozenset[str]:
        return frozenset(find(key, it, may_come_later or not layout.names) for it in columns)

    # A run that was served has ids, which its own table may lack.
    row_id = None if config.id is None else find("id", config.id, may_come_later or bool(earlier))
    time = None if config.time is None else find("time", config.time)
    weight = None if config.weight is None else find("weight", config.weight)
    key = tuple(find("key", column) for column in config.key)
    carried = tuple(find("carry", column) for column in config.carry)
    ignored = find_all("ignore", () if first.pairs else config.ignore)  # LIBSVM's are indices
    settled = earlier and may_come_later and config.target not in names
    if config.target is not None and not settled:
        target = find("target", config.target)
    elif target is None and layout.names:
        target = find("target", -1 if layout.has_header else config.headerless_target)
        if layout.empty_last and not layout.has_header and config.headerless_target < 0:
            logger.warning(
                f"{file.name}: column {layout.empty_last} is empty in the first rows, so the "
                f"label is taken from column {target}. Set data.target to choose"
            )
    elif target is None:
        # The last key of the first record.
        target = min(reversed(names), key=lambda name: first.columns[name].rows[0])
    if target == row_id or target in ignored:
        raise InputError(f"data.target: the label {target!r} is also the id or left out")
    if target in (time, weight, *key):
        raise InputError(f"data.target: the label {target!r} is also the time, a key or the weight")
    if time in ignored:
        raise InputError(f"data.time: {time!r} is left out by data.ignore")
    if absent := [it for it in (time, *key) if it and layout.names and it not in names]:
        raise InputError(f"{file.name}: lacks the run's time or key: {listed(absent)}")
    categories = layout.categories | find_all("categories", config.categories)
    return Roles(target, row_id, ignored, categories, numbered, time, weight, key, carried)


def known_names(schema: dict[str, Any]) -> list[str]:
    """Every column that the reader with this schema has met, whatever its role."""
    features = (name for name, _ in schema.get("columns", []))
    return list(dict.fromkeys([*schema.get("names", []), *features, schema["target"]]))


def listed(names: list[str]) -> str:
    return ", ".join(names[:MOST_LISTED]) + (", ..." if len(names) > MOST_LISTED else "")


def rename_columns(file: TableFile, earlier: dict[str, Any]) -> None:
    """By name, but for case and padding. Without a header, by place, with or without the label."""
    layout, split, known = file.layout, file.split, known_names(earlier)
    exact, folded, by_place = set(known), {fold(name): name for name in known}, {}
    if not layout.has_header and (names := earlier.get("names")):
        unlabelled = [name for name in names if name != earlier["target"]]
        if len(layout.names) not in (len(names), len(unlabelled)):
            raise InputError(
                f"{file.name}: has no header, and {len(layout.names)} columns where the run "
                f"has {len(names)}. If it has a header, set data.header=true"
            )
        chosen = names if len(layout.names) == len(names) else unlabelled
        by_place = dict(zip(layout.names, chosen, strict=True))

    def rename(names: list[str]) -> dict[str, str]:
        renamed, taken = {}, exact.intersection(names)
        for name in names:
            match = folded.get(fold(name), name)
            renamed[name] = by_place.get(name) or (name if match in taken else match)
            taken.add(match)
        return renamed

    def split_and_rename(chunk: Any) -> Cells:
        renamed = rename(list((cells := split(chunk)).columns))
        return replace(cells, columns={renamed[name]: it for name, it in cells.columns.items()})

    renamed, file.split = rename(layout.names), split_and_rename
    categories = frozenset(renamed.get(name, name) for name in layout.categories)
    file.layout = replace(layout, names=list(renamed.values()), categories=categories)


def compare_columns(file: TableFile, first: Cells, roles: Roles, earlier: dict[str, Any]) -> None:
    """A model is given what it can use of a table, and must be able to use some of it."""
    features = [name for name, _ in earlier.get("columns", []) if roles.is_feature(name)]
    found, known, name = first.columns.keys(), set(known_names(earlier)), file.name
    if features and found.isdisjoint(features):
        raise InputError(
            f"{name}: has none of the run's feature columns ({listed(features)}). "
            f"Its columns are {listed(list(found))}"
        )
    if file.layout.names and (absent := [it for it in features if it not in found]):
        logger.warning("%s lacks these columns, which count as missing: %s", name, listed(absent))
    if unknown := [it for it in found if roles.is_feature(it) and it not in known]:
        logger.warning("%s has columns that the run has not seen: %s", name, listed(unknown))
