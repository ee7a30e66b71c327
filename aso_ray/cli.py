"""The `aso-ray` command: a thin layer over the Python API, which it imports on demand."""

import logging
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import aso_ray
from aso_ray.errors import InputError, RunError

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
    _show_result(aso_ray.run(loaded, out, resume=resume, progress=True), out)


@app.command()
def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR")], overrides: Overrides = None
) -> None:
    """Continue a run from its last checkpoint. Overrides may change cluster and checkpoint."""
    _show_result(aso_ray.resume(folder, overrides or [], progress=True), folder)


def main() -> None:
    logger = logging.getLogger("aso_ray")
    logger.addHandler(_StandardError())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(prog_name="aso-ray")
    except (InputError, RunError) as error:
        print(f"aso-ray: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as stop:
        # Typer answers Ctrl-C with 130, and Ray answers SIGTERM with 15.
        sys.exit(stop.code if stop.code in (None, 0, 2) else 1)


class _StandardError(logging.Handler):
    """Looks standard error up for each message, since the progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def _new_folder(config: str) -> Path:
    return Path("runs") / f"{Path(config).stem}-{time.strftime('%Y%m%d-%H%M%S')}"


def _show_result(summary: dict[str, Any], folder: Path) -> None:
    width = max(map(len, summary))
    for name, value in summary.items():
        print(f"{name:{width}}  {f'{value:.5g}' if isinstance(value, float) else value}")
    _show_tensorboard(folder)


def _show_tensorboard(folder: Path) -> None:
    print(f"\nCurves: {shlex.join(['tensorboard', '--logdir', str(folder)])}")
