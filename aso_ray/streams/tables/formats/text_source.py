"""What the formats that are made of lines share."""

from abc import abstractmethod
from functools import partial

from aso_ray.streams.base import Position
from aso_ray.streams.tables.formats.source import Cells, Places, Source, TableLayout
from aso_ray.streams.tables.formats.text import Chunk, TextFile


class TextSource(Source):
    def __init__(self, file: TextFile, layout: TableLayout, header_lines: int = 0) -> None:
        self.name, self.live, self.layout = file.name, file.live, layout
        self._file, self._passed_lines = file, header_lines

    @abstractmethod
    def split(self, chunk: Chunk) -> Cells: ...

    def next_cells(self) -> Cells | None:
        chunk = self._file.next_chunk()
        return None if chunk is None else self.split(chunk.after(self._passed_lines))

    def estimate_rows(self, first: Cells) -> int | None:
        return None if self.live else round(len(first.lines) / self._file.share_read)

    def places(self) -> Places:
        return partial(_place, self._file.chunk)

    def seek(self, place: Position) -> None:
        line = place["line"]
        # A last line that was still being written is passed over, however it came to end.
        checked = (line - 1, place["before_last"]) if "before_last" in place else None
        checked = checked or (line, place["checksum"])
        self._file.skip_to(checked[0])
        if (self._file.chunk.lines_before, self._file.chunk.checksum_before) != checked:
            raise self.changed()
        self._passed_lines = max(self._passed_lines, line)

    def close(self) -> None:
        self._file.close()


def _place(chunk: Chunk, line: int) -> Position:
    rest = chunk.after(line)
    place = {"line": rest.lines_before, "checksum": rest.checksum_before}
    if chunk.unfinished and not rest.data:
        place["before_last"] = chunk.after(line - 1).checksum_before
    return place
