"""pandas, polars and Arrow frames as tables. They are read as Parquet is."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from aso_ray.config import Config
from aso_ray.config.sources import resolve
from aso_ray.core.errors import InputError
from aso_ray.core.files import atomic_writer
from aso_ray.core.objects import AnyPath
from aso_ray.core.settings import local_path
from aso_ray.training import runner


def run(
    config: Config,
    out: str | AnyPath,
    *,
    data: Any = None,
    resume: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Train as `config` says, write the run folder `out`, and return its summary.

    With `resume`, the run that is already there goes on with the samples that it has not seen.
    A frame as `data` stands for `data.path`, and is kept in the run folder.
    """
    if data is None:
        return runner.run(config, out, resume=resume, progress=progress)
    if config.task.workload != "odl":
        raise InputError(
            f"data: a frame is for tables, not for the workload {config.task.workload}"
        )
    folder = local_path(str(out), "out").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    path = saved_as_parquet(data, folder)
    try:
        config = resolve(config.to_dict(given_only=True), {"data.path": str(path)})
        return runner.run(config, out, resume=resume, progress=progress)
    finally:
        settings = folder / "config.yaml"
        for copy in folder.glob(f"frame-{'[0-9a-f]' * 16}.parquet"):
            if not settings.exists() or copy.name not in settings.read_text(encoding="utf-8"):
                copy.unlink()


def saved_as_parquet(frame: Any, folder: str | Path) -> Path:
    """Named for its content, so that it cannot replace another."""
    import pyarrow.parquet  # slow to import

    try:
        table, sink = pa.table(frame), pa.BufferOutputStream()
        pyarrow.parquet.write_table(table, sink)
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = "; ".join(map(str, error.args))
        raise InputError(f"the {type(frame).__name__} cannot be read as a table: {cause}") from None
    contents = sink.getvalue()
    path = Path(folder, f"frame-{hashlib.sha256(contents).hexdigest()[:16]}.parquet")
    with atomic_writer(path) as file:
        file.write(contents)
    return path


def beside(frame: Any, predictions: pa.Table) -> Any:
    """A frame of the same kind, with a row for each of its own. An empty row has no prediction."""
    lines = predictions["line"].combine_chunks()
    places = pa.compute.index_in(pa.array(range(1, len(frame) + 1)), lines)
    result = predictions.drop_columns(["row", "line"]).take(places)
    for place, column in enumerate(result.columns):
        if pa.types.is_dictionary(column.type):
            result = result.set_column(place, result.column_names[place], _typed(column))
    library = type(frame).__module__.partition(".")[0]
    if library == "pandas":
        return result.to_pandas().set_axis(frame.index)
    return sys.modules["polars"].from_arrow(result) if library == "polars" else result


def _typed(classes: pa.ChunkedArray) -> pa.ChunkedArray:
    """Classes are read as text, and go back as the numbers or truth values that they spell."""
    names = classes.cast(pa.string())
    for kind in pa.int64(), pa.bool_():
        with suppress(pa.ArrowInvalid):
            return names.cast(kind)
    return names
