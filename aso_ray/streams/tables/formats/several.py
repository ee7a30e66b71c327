"""A folder or a pattern of files, such as one for each day, as one table."""

import bisect
import glob
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aso_ray.core.errors import InputError
from aso_ray.core.files import before_pattern, natural_key
from aso_ray.core.objects import AnyPath
from aso_ray.streams.base import Position
from aso_ray.streams.tables.formats.base import Cells, Chunk, TableFile

ENDINGS = "csv tsv tab txt data dat jsonl ndjson arff libsvm parquet pq xlsx".split()  # noqa: SIM905
# Hidden files, Spark's markers and Excel's locks.
PASSED_OVER = ".", "_", "~$"


def files_of(path: AnyPath) -> list[AnyPath]:
    """In natural order. None if `path` names a single file."""
    if path.is_dir():
        endings = tuple(f".{it}{zipped}" for it in ENDINGS for zipped in ("", ".gz"))
        found = [it for it in path.glob("**/*") if it.name.lower().endswith(endings)]
        found = [it for it in found if not any(map(_hidden, _parts_below(it, path)))]
    elif (folder := before_pattern(path)) != path:
        if isinstance(path, Path):
            found = [Path(it) for it in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        else:
            found = list(folder.glob("/".join(_parts_below(path, folder))))
        found = [it for it in found if not _hidden(it.name)]
    else:
        return []
    if not (found := [it for it in found if it.is_file() and it.stat().st_size]):
        raise InputError(f"data.path: {path} has no table")
    return sorted(found, key=lambda it: natural_key(str(it)))


def _parts_below(path: AnyPath, folder: Any) -> tuple[str, ...]:
    return path.relative_to(folder).parts


def _hidden(name: str) -> bool:
    return name.startswith(PASSED_OVER)


@dataclass
class Part:
    """A chunk of one of the files. Lines and checksums run on through all of them."""

    file: TableFile
    chunk: Chunk
    offset: int
    checksum_before: int

    @property
    def lines_before(self) -> int:
        return self.offset + self.chunk.lines_before

    def __len__(self) -> int:
        return len(self.chunk)

    def after(self, line: int) -> "Part":
        return replace(self, chunk=self.chunk.after(line - self.offset))

    def place(self, line: int) -> Position:
        place = self.chunk.place(line - self.offset)
        if not place["line"]:
            return {"line": self.offset, "checksum": self.checksum_before}
        sums = {n: zlib.crc32(b"%d" % it, self.checksum_before) for n, it in place.items()}
        if place["line"] == 1 and "before_last" in place:
            sums["before_last"] = self.checksum_before
        return sums | {"line": self.offset + place["line"]}

    def split(self) -> Cells:
        cells = self.file.split(self.chunk.after(self.file.passed_lines))
        faults = {line + self.offset: fault for line, fault in cells.faults.items()}
        return replace(cells, lines=cells.lines + self.offset, faults=faults)


class SeveralFiles(TableFile[Part]):
    """Each file has its own header and dialect. Columns are matched by name."""

    def __init__(
        self, path: AnyPath, paths: list[AnyPath], open: Callable[[AnyPath], TableFile]
    ) -> None:
        self._paths, self._open = paths, open
        super().__init__(str(path), live=False)
        self.layout, self.split = self.chunk.file.layout, Part.split

    def error(self, line: int, message: str) -> InputError:
        place = bisect.bisect_left(self._offsets, line) - 1
        return InputError(f"{self._paths[place]}, line {line - self._offsets[place]}: {message}")

    def _read_chunks(self) -> Generator[Part, None, None]:
        self._offsets, checksum, first = [0], 0, None
        for done, path in enumerate(self._paths):
            with closing(self._open(path)) as file:
                first = first or file
                self._require_like(first, file)
                for chunk in file.chunks():
                    self.share_read = (done + (file.share_read or 1)) / len(self._paths)
                    yield (part := Part(file, chunk, self._offsets[-1], checksum))
            end = part.place(part.lines_before + len(part))
            self._offsets.append(end["line"])
            checksum = end["checksum"]

    def _require_like(self, first: TableFile, file: TableFile) -> None:
        names, own = first.layout.names, file.layout.names
        if names and own and 2 * len(set(names) & set(own)) <= len(own):
            raise InputError(
                f"{file.name}: has other columns than {first.name}. Move it, or name the "
                "table's files with a pattern such as data.path='FOLDER/sales-*.csv'"
            )
