"""Tables and plots of finished runs."""

from collections.abc import Iterable

from aso_ray.core.errors import InputError
from aso_ray.core.files import filled_locally
from aso_ray.core.objects import AnyPath
from aso_ray.core.settings import any_path
from aso_ray.reports.groups import load_groups
from aso_ray.reports.plots import draw_figures
from aso_ray.reports.tables import ResultTable


def report(folders: Iterable[str | AnyPath], out: str | AnyPath) -> ResultTable:
    """Write `report.md`, `report.csv` and the figures of the runs below `folders` into `out`."""
    out = any_path(out, "--out")
    groups = load_groups([any_path(folder, "DIR") for folder in folders])
    table = ResultTable(groups)
    try:
        with filled_locally(out) as folder:
            (folder / "report.csv").write_bytes(table.csv())
            figures = "".join(f"\n![{it.stem}]({it.name})\n" for it in draw_figures(groups, folder))
            text = f"Mean ± standard deviation over seeds.\n\n{table.markdown()}{figures}"
            (folder / "report.md").write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{out}: cannot write the report here ({error.strerror})") from None
    return table
