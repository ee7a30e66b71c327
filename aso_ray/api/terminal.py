"""What the command and a job's driver print, and how they exit. Needs no other package."""

import errno
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from aso_ray.core.errors import InputError, RunError
from aso_ray.core.objects import AnyPath


@contextmanager
def messages_on_terminal() -> Iterator[None]:
    """Show the package's log, and exit with 2 for bad input and 1 for any other failure."""
    logger = logging.getLogger("aso_ray")
    logger.addHandler(_StandardError())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    except (InputError, RunError) as error:
        print(f"aso-ray: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        print(
            f"aso-ray: {error.filename or 'the output'}: {error.strerror}",
            file=sys.stderr,
        )
        sys.exit(1)
    except ModuleNotFoundError as error:
        print(
            f"aso-ray: a machine of this run lacks the Python package {error.name}. "
            "Install aso-ray's dependencies on every node",
            file=sys.stderr,
        )
        sys.exit(2)
    except SystemExit as stop:
        # Typer answers Ctrl-C with 130, and Ray answers SIGTERM with 15.
        sys.exit(stop.code if stop.code in (None, 0, 2) else 1)
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # or Python would try again as it exits, and print a traceback
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_entries(entries: dict[str, Any]) -> None:
    width = max(map(len, entries))
    for name, value in entries.items():
        print(f"{name:{width}}  {f'{value:.5g}' if isinstance(value, float) else value}")


def show_run(summary: dict[str, Any], folder: AnyPath) -> None:
    from aso_ray.config import load_config

    taken = load_config(folder / "config.yaml").task.writes_stdout
    with redirect_stdout(sys.stderr if taken else sys.stdout):
        show_entries({name: value for name, value in summary.items() if name != "verdict"})
        if "verdict" in summary:
            print(f"\n{summary['verdict']}")
        print(f"\nCurves: {tensorboard_command(folder)}")


def show_classes(figures: dict[str, Any]) -> None:
    """Each class's figures, and beside them its row of the confusion matrix."""
    if figures["accuracy"] is None:
        print("With one example of each class, the accuracy cannot be measured")
        return
    how = "the labelled examples, by cross-validation"
    if figures["measured_on"] == "footage":
        how = "the footage that lies in its class's folder"
    print(f"Accuracy {figures['accuracy']:.1%}, on {how}\n")
    classes, width = figures["classes"], max(map(len, figures["classes"]))
    numbers = "".join(f"{number:5}" for number in range(1, len(classes) + 1))
    print(f"{'':{width + 4}} precision recall   taken for{numbers}")
    for number, (name, row) in enumerate(zip(classes, figures["confusion"], strict=True), start=1):
        precision, recall = (
            "" if classes[name][it] is None else f"{classes[name][it]:.0%}"
            for it in ("precision", "recall")
        )
        counts = "".join(f"{count or '.':>5}" for count in row)
        print(f"{number:3} {name:{width}} {precision:>9} {recall:>6}{'':12}{counts}")
    print()


def show_columns(columns: list[dict[str, Any]]) -> None:
    width, kinds = (max(len(it[key]) for it in columns) for key in ("column", "read_as"))
    print(f"{'':{width}}  {'read as':{kinds}}  {'worth':>9}  {'lately':>9}")
    for it in columns:
        worths = ("" if it[key] is None else f"{it[key]:+.1%}" for key in ("worth", "worth_lately"))
        print(
            f"{it['column']:{width}}  {it['read_as']:{kinds}}",
            *map("{:>9}".format, worths),
            sep="  ",
        )
    print("\nWorth is how much the loss rises when a column's value comes from another row.")


def show_sweep(folder: AnyPath) -> None:
    print(f"Results: {shlex.join(['aso-ray', 'report', str(folder)])}")
    print(f"Curves: {tensorboard_command(folder)}")


def tensorboard_command(folder: AnyPath) -> str:
    return shlex.join(["tensorboard", "--logdir", str(folder)])


class _StandardError(logging.Handler):
    """Looks standard error up for each message, since the progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)
