"""Which column is the label, which the id, and which are left out."""

import difflib
import logging
from dataclasses import dataclass

from aso_ray.errors import InputError
from aso_ray.streams.tables.config import Column, TableConfig
from aso_ray.streams.tables.source import Cells, Source

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    target: str
    id: str | None
    ignored: frozenset[str]
    categories: frozenset[str]

    def is_feature(self, name: str) -> bool:
        return name not in (self.target, self.id) and name not in self.ignored


def assign_roles(config: TableConfig, source: Source, first: Cells, target: str | None) -> Roles:
    """`target` is an earlier run's. A table may lack it and the other columns that it names."""
    layout = source.layout
    names = layout.names or list(first.columns)
    may_come_later = target is not None or (not layout.names and source.live)

    def find(key: str, column: Column, optional: bool = may_come_later) -> str:
        if isinstance(column, str):
            if column in names:
                return column
            alike = [name for name in names if name.casefold() == column.strip().casefold()]
            if len(alike) == 1:
                return alike[0]
            if column.removeprefix("-").isdecimal():
                return find(key, int(column), optional)
        elif 1 <= abs(column) <= len(names):
            return names[column - 1 if column > 0 else column]
        if optional or str(column) in names:
            return str(column)
        nearest = difflib.get_close_matches(str(column), names, 1)
        listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"its columns are {listed}"
        raise InputError(f"data.{key}: {source.name} has no column {column!r}; {hint}")

    def find_all(key: str, columns: tuple[Column, ...]) -> frozenset[str]:
        return frozenset(
            find(key, column, may_come_later or not layout.names) for column in columns
        )

    row_id = None if config.id is None else find("id", config.id)
    ignored = find_all("ignore", config.ignore)
    if config.target is not None and (target is None or config.target in names):
        target = find("target", config.target)
    elif target is None and layout.names:
        target = find("target", -1 if layout.has_header else config.headerless_target)
        if layout.empty_last and not layout.has_header and config.headerless_target < 0:
            logger.warning(
                f"{source.name}: column {layout.empty_last} is empty in the first rows, so the "
                f"label is taken from column {target}. Set data.target to choose"
            )
    elif target is None:
        # The last key of the first record.
        target = min(reversed(names), key=lambda name: first.columns[name].rows[0])
    if target == row_id or target in ignored:
        raise InputError(f"data.target: the label {target!r} is also the id or left out")
    return Roles(
        target, row_id, ignored, layout.categories | find_all("categories", config.categories)
    )
