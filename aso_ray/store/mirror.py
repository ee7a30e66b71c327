"""A run in object storage. It works in a copy on this machine, since objects cannot be added to."""

import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aso_ray.core import objects
from aso_ray.core.errors import RunError
from aso_ray.core.objects import AnyPath, ObjectPath, Outage
from aso_ray.core.settings import without_passwords
from aso_ray.store.folder import RunFolder, claim
from aso_ray.store.lease import Lease

log = logging.getLogger(__name__)


@contextmanager
def working_folder(home: AnyPath) -> Iterator[RunFolder]:
    """The run folder `home`, claimed and ready to be written to."""
    if isinstance(home, Path):
        with claim(home):
            yield RunFolder(home)
        return
    with Lease(home) as lease:
        mirror = Mirror(home, lease)
        try:
            yield mirror
        finally:
            mirror.close()


class Mirror(RunFolder):
    def __init__(self, home: ObjectPath, lease: Lease) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="aso-run-")))
        self.home: ObjectPath = home
        self._lease = lease
        for part in RunFolder(home).parts:
            for stored in filter(ObjectPath.is_file, [part, *part.iterdir()]):
                stored.download(self.path / stored.relative_to(home))
        self._sent = self._versions()

    def write_config(self, config: dict[str, Any]) -> None:
        """An object has no mode that would keep a camera's password to its owner."""
        super().write_config(without_passwords(config))

    def publish(self) -> bool:
        try:
            self._send()
        except Outage as outage:
            log.warning("Going on, with the checkpoint only on this machine: %s", outage)
            return False
        return True

    def close(self) -> None:
        deadline = time.monotonic() + objects.OUTAGE_SECONDS
        while not self._sent_by(deadline):
            time.sleep(objects.RETRY_SECONDS)
        shutil.rmtree(self.path)

    def _sent_by(self, deadline: float) -> bool:
        try:
            self._send()
        except RunError as error:
            if isinstance(error, Outage) and time.monotonic() < deadline:
                return False
            raise RunError(f"{error}. The run's newest state is in {self.path}") from None
        return True

    def _send(self) -> None:
        """A checkpoint goes after all that it needs, and the summary last. What is obsolete goes
        once they have arrived, so the store holds a whole run wherever this breaks off."""
        versions = self._versions()
        if self.summary in self._sent and self.summary not in versions:
            self._delete(self.summary)
        for path in sorted(versions, key=self._turn):
            if versions[path] != self._sent.get(path):
                self._lease.require()
                self._stored(path).upload(path, wait=False)
                self._sent[path] = versions[path]
        for path in sorted(self._sent.keys() - versions, key=self._turn, reverse=True):
            self._delete(path)

    def _turn(self, path: Path) -> tuple[bool, bool, Path]:
        return path == self.summary, path.name.startswith("state-"), path

    def _delete(self, path: Path) -> None:
        self._lease.require()
        with suppress(FileNotFoundError):
            self._stored(path).unlink(wait=False)
        del self._sent[path]

    def _stored(self, path: Path) -> ObjectPath:
        return self.home / path.relative_to(self.path).as_posix()

    def _versions(self) -> dict[Path, tuple[int, int]]:
        files = (it for it in self.path.rglob("[!.]*") if it.is_file())
        return {path: ((stat := path.stat()).st_size, stat.st_mtime_ns) for path in files}
