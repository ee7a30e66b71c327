"""What the encoders of a table's features and labels have in common."""

from dataclasses import dataclass
from typing import Any

from aso_ray.streams.tables.cells.numbers import Notation
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.draft import Draft
from aso_ray.streams.tables.formats.base import TableFile
from aso_ray.streams.tables.roles import Roles


@dataclass
class CellEncoder:
    config: TableConfig
    file: TableFile
    roles: Roles
    notation: Notation
    draft: Draft
    schema: dict[str, Any]

    def __post_init__(self) -> None:
        """Take up what the encoder's `state` has put into the `schema`."""
