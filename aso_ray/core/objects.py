"""Paths in object storage, with as much of `pathlib` as runs and their readers use."""

import errno
import io
import logging
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from aso_ray.core.errors import InputError, RunError

log = logging.getLogger(__name__)

T = TypeVar("T")

# With one slash too, which is what Path leaves of two.
STORE_URL = re.compile(r"(?s)(s3|gs|gcs|abfss?|hdfs|viewfs):/+([^/?]+)/?(.*?)(\?\w+=.*)?")
CREDENTIALS = re.compile(r"(?is)\w+:/+[^/]*:(?!\d+/).*@.*|.*[?&]\w*(key|token|secret|sig)=.*")
# Errors that waiting will not mend.
REFUSED = re.compile(r"_DENIED|NO_SUCH_BUCKET|ACCESS_KEY|SIGNATURE|HTTP status 40[013]")
OUTAGE_SECONDS, RETRY_SECONDS = 600.0, 2.0
READ_BYTES = 2**20

_answered: set[str] = set()


class Outage(RunError):
    """No OSError, which a reader would take for a damaged file and pass over."""


class ObjectStat(NamedTuple):
    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True, order=True)
class ObjectPath:
    """A path that came from a listing remembers what that said of it."""

    bucket: str
    """As a URL."""
    key: PurePosixPath
    options: str = ""
    """The URL's query."""
    listed: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, url: str) -> "ObjectPath | None":
        if not (found := STORE_URL.fullmatch(url)):
            return None
        if CREDENTIALS.fullmatch(url):
            raise ValueError(
                "a URL is saved and shown, so it may hold no credentials. Put them in the "
                "environment, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        return cls(f"{found[1]}://{found[2]}", PurePosixPath("/", found[3]), found[4] or "")

    def __str__(self) -> str:
        return f"{self.bucket}{self.key}{self.options}"

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectPath, (self.bucket, self.key, self.options)

    def __truediv__(self, name: str) -> "ObjectPath":
        return ObjectPath(self.bucket, self.key / name, self.options)

    @property
    def parent(self) -> "ObjectPath":
        return ObjectPath(self.bucket, self.key.parent, self.options)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    def absolute(self) -> "ObjectPath":
        return self

    resolve = absolute

    def relative_to(self, folder: Any) -> PurePosixPath:
        return self.key.relative_to(folder.key)

    def exists(self) -> bool:
        return self._info().type.name != "NotFound"

    def is_dir(self) -> bool:
        return self._info().type.name == "Directory"

    def is_file(self) -> bool:
        return self._info().is_file

    def stat(self) -> ObjectStat:
        if not (info := self._info()).is_file:
            raise self._absent()
        return ObjectStat(info.size, info.mtime_ns)

    def iterdir(self) -> Iterator["ObjectPath"]:
        """Nothing where there is no such folder, since a store has no empty ones."""
        from pyarrow.fs import FileSelector

        listing = self._ask(lambda store, key: store.get_file_info(FileSelector(key, True)))
        return (
            ObjectPath(self.bucket, self.key / it.base_name, self.options, it) for it in listing
        )

    def glob(self, pattern: str) -> Iterator["ObjectPath"]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            yield from self.glob(rest or "*")
        for child in self.iterdir():
            if fnmatchcase(child.name, first):
                if first != "**" and not rest:
                    yield child
                elif child.is_dir():
                    yield from child.glob(pattern if first == "**" else rest)

    def open(self, mode: str = "rb") -> io.BufferedReader:
        assert mode == "rb"
        return io.BufferedReader(_RangeReader(self), READ_BYTES)

    def read_bytes(self) -> bytes:
        return self._ask(lambda store, key: store.open_input_file(key).read())

    def read_text(self, encoding: str, errors: str = "strict") -> str:
        return self.read_bytes().decode(encoding, errors)

    def download(self, target: Path) -> None:
        from pyarrow.fs import copy_files

        target.parent.mkdir(parents=True, exist_ok=True)
        self._ask(lambda store, key: copy_files(key, str(target), store))

    def upload(self, source: Path, wait: bool = True) -> None:
        """The object appears whole or not at all."""
        from pyarrow.fs import copy_files

        self._ask(lambda store, key: copy_files(str(source), key, None, store), wait)

    def touch(self, wait: bool = True) -> None:
        self._ask(lambda store, key: store.open_output_stream(key).close(), wait)

    def unlink(self, wait: bool = True) -> None:
        self._ask(lambda store, key: store.delete_file(key), wait)

    def _info(self) -> Any:
        return self.listed or self._ask(lambda store, key: store.get_file_info(key))

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "No such object", str(self))

    def _ask(self, request: Callable[[Any, str], T], wait: bool = True) -> T:
        """Waits out an outage of a store that has answered before. One that never has is more
        likely misnamed."""
        address, since = self.bucket + self.options, None
        while True:
            try:
                store, root = _store_at(address)
                answer = request(store, f"{root}{self.key}".rstrip("/"))
                _answered.add(address)
                return answer
            except FileNotFoundError:
                raise self._absent() from None
            except (OSError, ValueError) as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise
                if address not in _answered or REFUSED.search(str(error)):
                    raise InputError(f"{self}: {error}") from None
                if wait and since is None:
                    log.warning("Waiting up to %g s for %s: %s", OUTAGE_SECONDS, self.bucket, error)
                since = since or time.monotonic()
                if not wait or time.monotonic() - since >= OUTAGE_SECONDS:
                    raise Outage(f"{self.bucket} does not answer ({error})") from None
            time.sleep(RETRY_SECONDS)


AnyPath = Path | ObjectPath


@cache
def _store_at(address: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem

    store, root = FileSystem.from_uri(address)
    return store, root.rstrip("/")


class _RangeReader(io.RawIOBase):
    """Each read is a request of its own, so one that fails can be repeated."""

    def __init__(self, path: ObjectPath) -> None:
        self._path, self._position = path, 0
        self.name = path.name  # FFmpeg tells some formats by it
        self._file = path._ask(lambda store, key: store.open_input_file(key))

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size())[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self._file.size() - self._position)) <= 0:
            return 0
        data = self._path._ask(partial(self._fetch, count))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, count: int, store: Any, key: str) -> bytes:
        try:
            return self._file.read_at(count, self._position)
        except OSError:
            # The error's text does not tell an outage from an object that was deleted or replaced.
            if store.get_file_info(key).size != self._file.size():
                raise FileNotFoundError from None
            raise
