"""The `aso-ray` command: a thin layer over the Python API, which it imports on demand."""

import time
from pathlib import Path
from typing import Annotated

import typer

import aso_ray
from aso_ray.errors import InputError
from aso_ray.terminal import messages_on_terminal, show_run, show_sweep

app = typer.Typer(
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
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Default: a new folder in runs/.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out, if any.")]


@app.command()
def run(
    config: Source, overrides: Overrides = None, out: Out = None, resume: Resume = False
) -> None:
    """Train on a stream, and write a run folder."""
    if resume and out is None:
        raise InputError("--resume needs --out, the folder to continue")
    loaded = aso_ray.load_config(config, overrides or [])
    out = out or _new_folder(config)
    show_run(aso_ray.run(loaded, out, resume=resume, progress=True), out)


@app.command()
def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR")], overrides: Overrides = None
) -> None:
    """Continue a run from its last checkpoint. Overrides may change cluster and checkpoint."""
    show_run(aso_ray.resume(folder, overrides or [], progress=True), folder)


@app.command()
def sweep(
    config: Source,
    axes: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=A,B,C]...", help="Axes, such as seed=0,1,2.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/CONFIG.")] = None,
) -> None:
    """Run a grid side by side on Ray. Given again, it does only what is missing."""
    out = out or Path("runs") / Path(config).stem
    aso_ray.sweep(config, axes or [], out)
    show_sweep(out)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs or sweeps.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: report/ in the first folder.")
    ] = None,
) -> None:
    """Tabulate and plot finished runs, as mean ± standard deviation over seeds."""
    out = out or folders[0] / "report"
    aso_ray.report(folders, out).print()
    print(f"Markdown, CSV and plots: {out}")


@app.command()
def submit(
    config: Source,
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's Jobs API.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder that the cluster can see.")],
    overrides: Overrides = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Send a sweep instead of a run.")] = False,
    resume: Resume = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return once it is sent.")] = False,
) -> None:
    """Send a run or a sweep to a Ray cluster, and follow its log. Token: RAY_AUTH_TOKEN."""
    from aso_ray.cluster.jobs import submit_job

    job = submit_job(config, overrides or [], address, out, sweep=sweep, resume=resume)
    print(job.instructions(), flush=True)
    if not no_wait:
        raise typer.Exit(job.follow())


def main() -> None:
    with messages_on_terminal():
        app(prog_name="aso-ray")


def _new_folder(config: str) -> Path:
    return Path("runs") / f"{Path(config).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
