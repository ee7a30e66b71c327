"""A run folder, opened to use its model. Nothing in it is changed."""

from pathlib import Path

from aso_ray.config import Config, load_config
from aso_ray.config.sources import Overrides
from aso_ray.errors import InputError
from aso_ray.runs.checkpoints import CheckpointReader
from aso_ray.runs.folder import RunFolder
from aso_ray.settings import flatten


class SavedRun:
    """Its newest whole checkpoint, whether or not the run has finished."""

    def __init__(self, path: str | Path, workload: str, overrides: Overrides = ()) -> None:
        folder = RunFolder(Path(path))
        self.reader = CheckpointReader(folder.checkpoints)
        if not folder.config.is_file() or (checkpoint := self.reader.load()) is None:
            raise InputError(f"{path}: holds no run with a checkpoint")
        self.checkpoint = checkpoint
        if (found := folder.read_config().get("workload")) != workload:
            raise InputError(f"{path}: holds a run of the workload {found}, not {workload}")
        self.folder, self.config = folder, load_config(folder.config, overrides)

    def require_same(self, config: Config, sections: tuple[str, ...]) -> None:
        """Its state fits only a learner that agrees with it on these."""
        saved, given = flatten(self.folder.read_config()), flatten(config.to_dict())
        for key in sorted(saved | given, key=lambda key: not key.endswith(".name")):
            free = key.endswith(("path", ".rate"))
            if key.startswith(sections) and not free and saved.get(key) != given.get(key):
                raise InputError(
                    f"{key}: {self.folder.path} has {saved.get(key)!r}, not {given.get(key)!r}"
                )
