"""Tables and plots of finished runs."""

from collections.abc import Iterable
from pathlib import Path

from aso_ray.core.errors import InputError
from aso_ray.core.settings import local_path
from aso_ray.reports.groups import load_groups
from aso_ray.reports.plots import draw_figures
from aso_ray.reports.tables import ResultTable


def report(folders: Iterable[str | Path], out: str | Path) -> ResultTable:
    """Write `report.md`, `report.csv` and the figures of the runs below `folders` into `out`."""
    out = local_path(out, "--out")
    groups = load_groups([local_path(folder, "DIR") for folder in folders])
    table = ResultTable(groups)
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "report.csv").write_bytes(table.csv())
        figures = "".join(f"\n![{path.stem}]({path.name})\n" for path in draw_figures(groups, out))
        heading = "Mean ± standard deviation over seeds.\n\n"
        (out / "report.md").write_text(heading + table.markdown() + figures, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{out}: cannot write the report here ({error.strerror})") from None
    return table
