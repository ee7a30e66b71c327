"""The `aso-ray` command: a thin layer over the Python API, which it imports on demand."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import aso_ray
from aso_ray.api.terminal import (
    messages_on_terminal,
    show_classes,
    show_columns,
    show_entries,
    show_run,
    show_sweep,
    tensorboard_command,
)
from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """A usage error repeats the argument, which may be a camera's URL."""
        try:
            return super().invoke(context)
        except Exception as error:
            if "://" in (message := str(getattr(error, "message", ""))):
                from aso_ray.core.settings import without_any_secrets

                error.message = without_any_secrets(message)  # type: ignore[attr-defined]
            raise


app = typer.Typer(
    cls=_Commands,
    help="Learn in one pass from streams whose samples depend on each other in time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a preset's name.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as seed=1.")
]
Out = Annotated[str | None, typer.Option(metavar="DIR", help="Default: a new folder in runs/.")]
Run = Annotated[str, typer.Argument(metavar="DIR", help="A run folder.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A video run's folder, or timm/NAME.")]
Footage = Annotated[str, typer.Argument(metavar="FOOTAGE", help="Videos or images.")]
CsvFile = Annotated[Path, typer.Option(metavar="FILE", help="A .csv file.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out, if any.")]


@app.command()
def run(
    config: Source,
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DIR", help="Go on from this run's model.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Give samples, memory and time; write nothing.")
    ] = False,
) -> None:
    """Train on a stream, and write a run folder."""
    if resume and out is None:
        raise InputError("--resume needs --out, the folder to continue")
    loaded = aso_ray.load_config(
        config, [*(overrides or []), *[f"from_path={start}"] * bool(start)]
    )
    if dry_run:
        show_entries(aso_ray.dry_run(loaded))
        return
    folder = _folder(out or f"runs/{Path(config).stem}-{time.strftime('%Y%m%d-%H%M%S')}")
    show_run(aso_ray.run(loaded, folder, resume=resume, progress=True), folder)


@app.command()
def resume(folder: Run, overrides: Overrides = None) -> None:
    """Continue a run, finished or not, with the samples that it has not seen."""
    show_run(aso_ray.resume(folder, overrides or [], progress=True), _folder(folder))


@app.command()
def sweep(
    config: Source,
    axes: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=A,B,C]...", help="Axes, such as seed=0,1,2.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: runs/CONFIG.")] = None,
) -> None:
    """Run a grid side by side on Ray. Given again, it does only what is missing."""
    folder = _folder(out or f"runs/{Path(config).stem}")
    aso_ray.sweep(config, axes or [], folder)
    show_sweep(folder)


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Runs or sweeps.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Default: report/ in the first folder.")
    ] = None,
) -> None:
    """Tabulate and plot finished runs, as mean ± standard deviation over seeds."""
    folder = _folder(out) if out else _folder(folders[0], "DIR") / "report"
    aso_ray.report(folders, folder).print()
    print(f"Markdown, CSV and plots: {folder}")


@app.command()
def submit(
    config: Source,
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's Jobs API.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder that the cluster can see.")],
    overrides: Overrides = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Send a sweep instead of a run.")] = False,
    resume: Resume = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return once it is sent.")] = False,
) -> None:
    """Send a run or a sweep to a Ray cluster, and follow its log. Token: RAY_AUTH_TOKEN."""
    from aso_ray.api import submitting

    folder = _folder(out).absolute()
    job = submitting.submit(config, overrides or [], address, folder, sweep=sweep, resume=resume)
    print(f"{job.instructions()}\n  {tensorboard_command(folder)}", flush=True)
    if not no_wait:
        raise typer.Exit(job.follow())


@app.command()
def check(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH]...", help="Data, or a folder for runs.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="URL", help="A cluster's Jobs API, or its head:port.")
    ] = None,
) -> None:
    """Say whether this machine or a cluster is fit: versions, GPUs, a broadcast and paths."""
    from aso_ray.api import checking

    raise typer.Exit(checking.check(paths or [], address))


@app.command()
def probe(model: Model, overrides: Overrides = None) -> None:
    """Evaluate a backbone, such as on data.probe_path=FOLDER."""
    show_entries(aso_ray.probe(model, overrides or []))


@app.command()
def export(
    model: Model,
    overrides: Overrides = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .pt, .safetensors or .onnx file.")
    ] = Path("backbone.pt"),
) -> None:
    """Write a backbone as a state dict or as ONNX, and state what it expects."""
    show_entries({"file": out} | aso_ray.export(model, out, overrides or []))


@app.command()
def embed(
    model: Model,
    footage: Footage,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .parquet or .csv file.")] = Path(
        "embeddings.parquet"
    ),
) -> None:
    """Write a row of features for each frame, with its source and time."""
    print(f"{aso_ray.embed(model, footage, out, overrides or []):,} frames in {out}")


@app.command()
def classify(
    model: Model,
    labelled: Annotated[
        str, typer.Argument(metavar="LABELLED", help="A folder of examples for each class.")
    ],
    footage: Footage,
    overrides: Overrides = None,
    out: CsvFile = Path("labels.csv"),
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="A row for each S seconds, not each file.")
    ] = None,
) -> None:
    """Label footage from a few examples, and say how well each class is told apart."""
    figures = aso_ray.classify(model, labelled, footage, out, overrides or [], seconds=seconds)
    show_classes(figures)
    print(f"{figures['rows']:,} rows in {out}")


@app.command()
def select(
    model: Model,
    footage: Footage,
    overrides: Overrides = None,
    out: CsvFile = Path("selection.csv"),
    count: Annotated[int, typer.Option(metavar="N", help="How many frames.")] = 24,
    like: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Those most like this image or video.")
    ] = None,
    at: Annotated[float, typer.Option(metavar="S", help="The second of that video.")] = 0,
    odd: Annotated[bool, typer.Option("--odd", help="Those least like any other.")] = False,
) -> None:
    """Pick varied, similar or odd frames, as a table and a contact sheet."""
    rows = aso_ray.select(
        model, footage, out, overrides or [], count=count, like=like, at=at, odd=odd
    )
    print(f"{len(rows)} frames in {out} and {out.with_suffix('.jpg')}")


@app.command()
def predict(
    folder: Run,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A file, or - for standard input.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: standard output.")
    ] = None,
) -> None:
    """Score a table with a saved run, without learning from it, and write CSV."""
    aso_ray.predict(folder, table, out, overrides or [])


@app.command()
def explain(
    folder: Run,
    table: Annotated[
        str | None, typer.Argument(metavar="[TABLE]", help="Default: the run's own.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the table and the plot. Default: the run."),
    ] = None,
) -> None:
    """Say how each column of a table was read, and what it is worth, overall and lately."""
    show_columns(aso_ray.explain(folder, table, out))
    print(f"\nThe table and its plot: {out or folder}/explain.csv, explain.png")


@app.command()
def serve(
    folder: Run,
    overrides: Overrides = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs ASO_RAY_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 for any.")] = 8000,
) -> None:
    """Predict and learn over HTTP with a table run, which goes on in its folder."""
    show_run(aso_ray.serve(folder, overrides or [], host=host, port=port), Path(folder))


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A preset's name, such as german.")],
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: ~/.cache/aso-ray.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Instead of the publisher.")
    ] = None,
) -> None:
    """Download one of the papers' data sets, and print the folder to give as data.path."""
    print(aso_ray.fetch(name, cache, mirror))


def main() -> None:
    with messages_on_terminal():
        app(prog_name="aso-ray")


def _folder(text: str, key: str = "--out") -> AnyPath:
    from aso_ray.core.settings import any_path

    return any_path(text, key)
