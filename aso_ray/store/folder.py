"""The layout of a run folder, and who may write to it."""

import errno
import json
import shlex
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from aso_ray.core.errors import InputError
from aso_ray.core.files import atomic_writer
from aso_ray.core.machine import in_ray_job
from aso_ray.core.objects import AnyPath, ObjectPath
from aso_ray.core.settings import flatten, holds_secret
from aso_ray.store.lease import Lease
from aso_ray.store.metrics import json_safe


class RunFolder:
    """One in object storage can only be read. `mirror.working_folder` gives one to write to."""

    def __init__(self, path: Any) -> None:
        self.path = path
        self.home: AnyPath = path
        """Where the user knows it to be."""
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.tensorboard = path / "tensorboard"
        self.checkpoints = path / "checkpoints"
        self.summary = path / "summary.json"
        self.predictions = path / "predictions.csv"
        self.parts = (
            self.config,
            self.metrics,
            self.tensorboard,
            self.checkpoints,
            self.summary,
            self.predictions,
        )

    @property
    def holds_run(self) -> bool:
        return any(part.exists() for part in self.parts)

    @property
    def finished(self) -> bool:
        return self.summary.exists()

    @property
    def resume_command(self) -> str:
        return shlex.join(["aso-ray", "resume", str(self.home)])

    def read_summary(self) -> dict[str, Any]:
        return json.loads(self.summary.read_bytes())

    def write_summary(self, summary: dict[str, Any]) -> None:
        with atomic_writer(self.summary) as file:
            file.write(json.dumps(json_safe(summary), indent=2).encode() + b"\n")

    def read_config(self) -> dict[str, Any]:
        return yaml.load(self.config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))

    def write_config(self, config: dict[str, Any]) -> None:
        with atomic_writer(self.config) as file:
            if any(map(holds_secret, flatten(config).values())):
                Path(file.name).chmod(0o600)  # a camera's URL holds its password
            yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True, encoding="utf-8")

    def publish(self) -> bool:
        """Make what has been written outlast this machine. False if that has to wait."""
        return True

    def discard(self) -> None:
        """Remove a run that was refused before its first step, so that the folder is free."""
        for part in self.parts:
            if part.is_dir():
                shutil.rmtree(part)
            else:
                part.unlink(missing_ok=True)


def find_runs(root: AnyPath) -> list[RunFolder]:
    """The run in `root`, or those below it."""
    if (run := RunFolder(root)).config.is_file():
        return [run]
    folders = (path for path in root.iterdir() if path.is_dir() and path.name[0] != ".")
    children = sorted(folders, key=str)
    return [run for child in children for run in find_runs(child)]


def claim(folder: AnyPath) -> AbstractContextManager[Any]:
    """The sole right to write there, which ends however its holder dies."""
    return Lease(folder) if isinstance(folder, ObjectPath) else _created_and_locked(folder)


@contextmanager
def _created_and_locked(folder: Path) -> Iterator[None]:
    if in_ray_job() and "runtime_resources" in folder.absolute().parts:
        raise InputError(f"{folder}: Ray deletes a job's own folder. Give --out an absolute path")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _lock(folder, held)
        except Timeout:
            raise InputError(f"{folder}: a live run is using this folder") from None
        except OSError as error:
            raise InputError(f"{folder}: cannot write here ({error.strerror})") from None
        try:
            yield
        finally:
            with suppress(OSError):  # another run may have come to share a parent
                if made and all(path.name.startswith(".lock") for path in folder.iterdir()):
                    shutil.rmtree(folder)
                    for parent in made[1:]:
                        parent.rmdir()


def _lock(folder: Path, held: ExitStack) -> None:
    """Some shared disks have no `flock`. filelock's own stand-in would outlive a lost host."""
    try:
        held.enter_context(FileLock(folder / ".lock", blocking=False, fallback_to_soft=False))
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        held.enter_context(Lease(folder))
