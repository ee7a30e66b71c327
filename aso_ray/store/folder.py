"""The layout of a run folder, and who may write to it."""

import json
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from aso_ray.core.errors import InputError
from aso_ray.core.files import atomic_writer
from aso_ray.core.machine import in_ray_job
from aso_ray.core.settings import flatten, holds_secret
from aso_ray.store.metrics import json_safe


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.tensorboard = path / "tensorboard"
        self.checkpoints = path / "checkpoints"
        self.summary = path / "summary.json"
        self.predictions = path / "predictions.csv"
        self._parts = (
            self.config,
            self.metrics,
            self.tensorboard,
            self.checkpoints,
            self.summary,
            self.predictions,
        )

    @property
    def holds_run(self) -> bool:
        return any(part.exists() for part in self._parts)

    @property
    def finished(self) -> bool:
        return self.summary.exists()

    @property
    def resume_command(self) -> str:
        return shlex.join(["aso-ray", "resume", str(self.path)])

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

    def discard(self) -> None:
        """Remove a run that was refused before its first step, so that the folder is free."""
        for part in self._parts:
            if part.is_dir():
                shutil.rmtree(part)
            else:
                part.unlink(missing_ok=True)


def find_runs(root: Path) -> list[RunFolder]:
    """The run in `root`, or those below it."""
    if (run := RunFolder(root)).config.is_file():
        return [run]
    children = sorted(path for path in root.iterdir() if path.is_dir() and path.name[0] != ".")
    return [run for child in children for run in find_runs(child)]


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Create and lock a folder. The system frees the lock however its holder dies."""
    if in_ray_job() and "runtime_resources" in folder.absolute().parts:
        raise InputError(f"{folder}: Ray deletes a job's own folder. Give --out an absolute path")
    lock = FileLock(folder / ".lock")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder}: a live run is using this folder") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write here ({error.strerror})") from None
    try:
        yield
    finally:
        with suppress(OSError):  # another run may have come to share a parent
            if made and {path.name for path in folder.iterdir()} <= {".lock"}:
                shutil.rmtree(folder)
                for parent in made[1:]:
                    parent.rmdir()
        lock.release()
