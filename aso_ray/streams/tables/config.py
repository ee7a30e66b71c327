"""The `data:` section of a run on a table."""

import io
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
)

from aso_ray.core.objects import AnyPath
from aso_ray.core.registry import Registry
from aso_ray.core.settings import AS_TEXT, Settings, absolute_or_stored

TABLE_SOURCES: Registry[Any] = Registry("aso_ray.streams.tables.formats")
STANDARD_INPUT = Path("-")


def _absolute_unless_piped(path: Any) -> AnyPath:
    return STANDARD_INPUT if str(path) == "-" else absolute_or_stored(path)


def is_live(path: AnyPath) -> bool:
    return path == STANDARD_INPUT or (isinstance(path, Path) and path.is_fifo())


def as_list(value: Any) -> Any:
    """Lets `ignore=a` and `ignore=a,b` stand for lists."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _one_character(separator: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise ValueError("must be one character, `tab` or `space`")
    return separator


def _known_encoding(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError("is not a text encoding") from None
    return encoding


def _known_format(name: str) -> str:
    formats = [known for known, source in TABLE_SOURCES.choices().items() if source.reads_path]
    if name not in formats:
        raise ValueError(f"expected one of {', '.join(formats)}, not {name!r}")
    return name


ColumnKey = int | str
ColumnKeys = Annotated[tuple[ColumnKey, ...], BeforeValidator(as_list)]


class MissingnessConfig(Settings):
    """Hides values that the table has, to simulate features that come and go."""

    pattern: Literal["random", "trapezoidal", "vanishing"] = "random"
    """Columns are there at `random`, join a tenth at a time, or appear and later vanish."""
    p: float = Field(1.0, ge=0, le=1)
    """The chance that a value which the pattern allows is there; `random` at 1 hides nothing."""
    base: NonNegativeInt = 0
    """The first this many feature columns are never hidden."""

    @property
    def simulated(self) -> bool:
        return self.pattern != "random" or self.p < 1


class TableConfig(Settings):
    """A column is given by its name, or by its number: 1 is the first and -1 the last."""

    path: Annotated[AnyPath, PlainValidator(_absolute_unless_piped), AS_TEXT] | None = None
    """A file, a folder or a pattern of files, here or in object storage; `-` is standard input."""
    source: Annotated[Any | None, TABLE_SOURCES] = None
    """Where the rows come from; by default `path`, read as `format` says."""
    target: ColumnKey | None = None
    """The label's column; by default the last."""
    headerless_target: int = -1
    """The default of `target` in a file without a header: 1 for the published HIGGS and SUSY."""
    task: Literal["auto", "classification", "regression"] = "auto"
    """`auto` tells it from the first labels, and asks where they could be classes or amounts."""
    id: ColumnKey | None = None
    """A column that names each row, so that a later record can bring its label."""
    time: ColumnKey | None = None
    """The clock: a column of dates, or of seconds. By default the table's one column of dates."""
    key: ColumnKeys = ()
    """The columns that name a row's series, such as a store and a product."""
    weight: ColumnKey | None = None
    """A column that says how much each row counts in learning."""
    carry: ColumnKeys = ()
    """Columns to copy into the predictions, beside the id, the time and the key."""
    ignore: ColumnKeys = ()
    """Columns to leave out."""
    features: PositiveInt | None = None
    """Use only the first this many feature columns."""
    categories: ColumnKeys = ()
    """Columns to read as categories, whatever they look like."""
    missing_markers: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    """Values that mean missing, such as -200, beside the usual spellings."""
    keep_labels: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    """Labels that are classes although they spell a missing value, such as NA."""
    feature_budget: PositiveInt | None = None
    """How many features get weights of their own, by default 100,000; later ones share."""
    bad_rows: Literal["stop", "skip"] = "stop"
    """A file's bad row saves and stops the run, or is skipped and counted. A feed's is skipped."""
    format: Annotated[str, AfterValidator(_known_format)] | None = None
    """The name of the source that reads `path`; by default told from the file's content."""
    sheet: str | None = None
    """Of an xlsx workbook; by default the first."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8-sig"
    """The text encoding, such as cp1252 or utf-16; by default UTF-8."""
    separator: Annotated[str, AfterValidator(_one_character)] | None = None
    """What stands between cells: a character, `tab` or `space`; by default told from the file."""
    quotes: bool | None = None
    """Whether `"` encloses a cell or is a character like any other; by default told row by row."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark; by default told from the file."""
    header: bool | None = None
    """Whether the first row names the columns; by default told from the file."""
    skip_lines: NonNegativeInt | None = None
    """How many lines stand above the table; by default told from the file."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February; by default told from the column's other dates."""
    shuffle: bool = False
    """Put the whole table in a random order that depends on the seed. It must fit in memory."""
    missingness: MissingnessConfig = MissingnessConfig()
    """Simulated missing features."""

    def model_post_init(self, _: Any) -> None:
        if self.source is not None:
            self.source.check_path(self.path)

    @property
    def live(self) -> bool:
        return is_live(self.path) if self.path else bool(self.source and self.source.live)
