"""Writing files: whole or not at all, and safe to open."""

import csv
import errno
import io
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from aso_ray.core.errors import InputError, RunError
from aso_ray.core.objects import AnyPath, ObjectPath
from aso_ray.core.settings import local_path

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PARTIAL_SUFFIX = ".partial"
# Text that starts like a formula, and is not just a signed number.
FORMULA = re.compile(r"\s*(?![-+][\d.]+([eE][-+]?\d+)?$)[=+@-]")


@contextmanager
def atomic_writer(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """`durable` also waits for the disk, so that the file survives a power cut."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def filled_locally(folder: AnyPath) -> Iterator[Path]:
    """A folder to put new files in, which are in `folder` once the block has ended."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        for file in Path(scratch).iterdir():
            (folder / file.name).upload(file)


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file that the user has named for a result. One that exists is never replaced."""
    path = local_path(path, "--out")
    if path.exists():
        raise InputError(f"{path} already exists. Delete it, or choose another name")
    if not os.access(path.absolute().parent, os.W_OK):
        raise InputError(f"{path}: {path.parent} is not a folder that can be written to")
    try:
        with atomic_writer(path) as file:
            yield file
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise RunError(f"{path}: the disk is full ({error.strerror})") from error


def out_path(out: str | Path, *endings: str) -> Path:
    path = local_path(out, "--out")
    if path.suffix not in endings:
        raise InputError(f"{path}: the name must end in {' or '.join(endings)}")
    return path


def before_pattern(path: AnyPath) -> AnyPath:
    """The folder in which a pattern's files lie. Any other path comes back as it is."""
    text = str(path.key if isinstance(path, ObjectPath) else path)
    return before_pattern(path.parent) if set("*?[") & set(text) and not path.exists() else path


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Frame 10 follows frame 9."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """CSV in which text stays text: an apostrophe goes before what a spreadsheet would run."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
