"""A run folder, opened to use its model. Nothing in it is changed."""

from aso_ray.config import Config, load_config
from aso_ray.config.comparing import difference
from aso_ray.config.sources import Overrides
from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.core.settings import any_path
from aso_ray.store.checkpoints import CheckpointReader
from aso_ray.store.folder import RunFolder


class SavedRun:
    """Its newest whole checkpoint, whether or not the run has finished."""

    def __init__(self, path: str | AnyPath, workload: str, overrides: Overrides = ()) -> None:
        folder = RunFolder(any_path(path, "DIR"))
        self.reader = CheckpointReader(folder.checkpoints)
        if not folder.config.is_file() or (checkpoint := self.reader.load()) is None:
            raise InputError(f"{path}: holds no run with a checkpoint")
        self.checkpoint = checkpoint
        if (found := folder.read_config().get("workload")) != workload:
            raise InputError(f"{path}: holds a run of the workload {found}, not {workload}")
        self.folder, self.config = folder, load_config(folder.config, overrides)

    def require_same(self, config: Config, sections: tuple[str, ...]) -> None:
        """Its state fits only a learner that agrees with it on these."""

        def matters(key: str) -> bool:
            return key.startswith(sections) and not key.endswith(("path", ".rate"))

        if found := difference(load_config(self.folder.config), config, matters):
            raise InputError(f"the model in {self.folder.path} does not fit: {found}")
