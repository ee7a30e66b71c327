"""Which column is the label, which the id, and which are left out."""

import difflib
import logging
from dataclasses import dataclass
from typing import Any

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.config import ColumnKey, TableConfig
from aso_ray.streams.tables.formats.base import Cells, TableFile
from aso_ray.streams.tables.naming import known_names, listed

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    target: str
    id: str | None
    ignored: frozenset[str]
    categories: frozenset[str]
    numbered: dict[str, str]
    """The columns that the config gives by number. Another table may have them elsewhere."""

    def is_feature(self, name: str) -> bool:
        return name not in (self.target, self.id) and name not in self.ignored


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

    row_id = None if config.id is None else find("id", config.id)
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
    categories = layout.categories | find_all("categories", config.categories)
    return Roles(target, row_id, ignored, categories, numbered)
