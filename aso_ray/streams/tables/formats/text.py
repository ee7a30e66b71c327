"""A text file or a pipe, as chunks of whole lines."""

import codecs
import gzip
import io
import select
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.streams.base import Position
from aso_ray.streams.tables.config import STANDARD_INPUT, is_live
from aso_ray.streams.tables.formats.base import TableFile

CHUNK_BYTES = 2 << 20
MAX_LINE_CHARACTERS = 64 << 20
MAX_LINES_IN_CELL = 1000
POLL_SECONDS = 0.1
GZIP_MAGIC = b"\x1f\x8b"


@dataclass
class Lines:
    """Lines in UTF-8, each ending with a line feed. Bytes that did not decode stay invalid."""

    data: bytes
    lines_before: int
    checksum_before: int
    unfinished: bool = False
    """The file's last line had no line feed, so its writer may not have been done with it."""

    @cached_property
    def line_ends(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1

    def __len__(self) -> int:
        return len(self.line_ends)

    @property
    def line_numbers(self) -> np.ndarray:
        return self.lines_before + 1 + np.arange(len(self))

    def after(self, line: int) -> "Lines":
        if (dropped := min(line - self.lines_before, len(self))) <= 0:
            return self
        cut = self.line_ends[dropped - 1]
        checksum = zlib.crc32(memoryview(self.data)[:cut], self.checksum_before)
        return Lines(self.data[cut:], self.lines_before + dropped, checksum, self.unfinished)

    def place(self, line: int) -> Position:
        rest = self.after(line)
        place = {"line": rest.lines_before, "checksum": rest.checksum_before}
        if self.unfinished and not rest.data:
            place["before_last"] = self.after(line - 1).checksum_before
        return place

    def line_array(self) -> pa.Array:
        """The lines with their line feeds, neither copied nor checked."""
        offsets = np.concatenate([[0], self.line_ends], dtype=np.int32)
        buffers = map(pa.py_buffer, (offsets, self.data))
        return pa.StringArray.from_buffers(len(self), *buffers)

    def decode(self, faults: dict[int, str]) -> list[str]:
        """A line that is not text comes back empty, with a fault."""
        lines = []
        for number, line in enumerate(self.data.split(b"\n")[:-1], self.lines_before + 1):
            try:
                lines.append(line.decode())
            except UnicodeDecodeError:
                lines.append("")
                faults[number] = "is in another encoding: set data.encoding (cp1252, utf-16, ...)"
        return lines


def name_of(path: AnyPath) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


@contextmanager
def open_bytes(path: AnyPath) -> Iterator[Any]:
    """The file, unzipped. A failure to read it, now or later, becomes an InputError."""
    try:
        with ExitStack() as stack:
            piped = path == STANDARD_INPUT
            file: Any = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
            if not is_live(path) and file.peek(2).startswith(GZIP_MAGIC):
                file = stack.enter_context(gzip.open(file))
            yield file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name_of(path)}: cannot be read: {cause}") from None


class TextFile(TableFile[Lines]):
    def __init__(
        self, name: str, live: bool, open: Callable[[], AbstractContextManager[Any]], encoding: str
    ) -> None:
        self._open, self._encoding = open, encoding
        super().__init__(name, live)

    def extend_head(self) -> bool:
        """Add what comes next to the first chunk, for a header that it does not hold in full."""
        head = self.chunk.data
        if extended := self._advance():
            self.chunk = Lines(head + self.chunk.data, 0, 0, self.chunk.unfinished)
        return extended

    def _read_chunks(self) -> Generator[Lines, None, None]:
        lines = checksum = 0
        for text in self._read_whole_lines():
            unfinished = text[-1:] not in ("", "\n")
            data = (text + "\n" if unfinished else text).encode(errors="surrogatepass")
            chunk = Lines(data, lines, checksum, unfinished)
            lines, checksum = lines + len(chunk), zlib.crc32(data, checksum)
            yield chunk

    def _read_whole_lines(self) -> Iterator[str]:
        """A silent feed gives empty text now and then, so that its reader can do other things."""
        characters = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        rest = ""
        with self._open() as file:
            stored = getattr(file, "fileobj", file)  # under gzip
            size = _size(stored) if not self.live and file.seekable() else 0
            try:
                while True:
                    if self.live and not select.select([file], [], [], POLL_SECONDS)[0]:
                        yield ""
                        continue
                    if not (data := (file.read1 if self.live else file.read)(CHUNK_BYTES)):
                        break
                    if size:
                        self.share_read = stored.tell() / size
                    text = rest + decoder.decode(data)
                    if not self.live and not file.peek(1):
                        rest = text
                        break
                    cut = text.rfind("\n") + 1 if self.live else _end_of_last_record(text)
                    rest = text[cut:]
                    if len(rest) > MAX_LINE_CHARACTERS:
                        raise InputError(f"{self.name}: has a line of more than 64 MiB")
                    if cut or self.live:
                        yield text[:cut]
                rest += decoder.decode(b"", final=True)
            except UnicodeError as error:
                raise InputError(f"{self.name}: does not match data.encoding: {error}") from None
        yield rest


def _size(file: Any) -> int:
    here, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(here)
    return size


def _end_of_last_record(text: str) -> int:
    """The end of the last line that is not inside a quoted cell; a stray quote is let go."""
    last = end = text.rfind("\n") + 1
    quotes = text.count('"', 0, end) if '"' in text else 0
    for _ in range(MAX_LINES_IN_CELL):
        if quotes % 2 == 0:
            return end
        start = text.rfind("\n", 0, end - 1) + 1
        quotes, end = quotes - text.count('"', start, end), start
    return last
