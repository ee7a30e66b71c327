"""A text file or a pipe, as chunks of whole lines."""

import codecs
import gzip
import io
import select
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.config import STANDARD_INPUT, is_live

CHUNK_BYTES = 2 << 20
MAX_LINE_CHARACTERS = 64 << 20
MAX_LINES_IN_CELL = 1000
POLL_SECONDS = 0.1
GZIP_MAGIC = b"\x1f\x8b"


@dataclass
class Chunk:
    """Lines in UTF-8, each ending with a line feed. Bytes that did not decode stay invalid."""

    data: bytes
    lines_before: int
    checksum_before: int
    unfinished: bool = False
    """The file's last line had no line feed, so its writer may not have been done with it."""

    @cached_property
    def line_ends(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1

    @property
    def last_line(self) -> int:
        return self.lines_before + len(self.line_ends)

    @property
    def line_numbers(self) -> np.ndarray:
        return np.arange(self.lines_before + 1, self.last_line + 1)

    def after(self, line: int) -> "Chunk":
        """What is left once the file's lines up to `line` are dropped."""
        dropped = min(line, self.last_line) - self.lines_before
        if dropped <= 0:
            return self
        cut = self.line_ends[dropped - 1]
        checksum = zlib.crc32(memoryview(self.data)[:cut], self.checksum_before)
        return Chunk(self.data[cut:], self.lines_before + dropped, checksum, self.unfinished)

    def line_array(self) -> pa.Array:
        """The lines with their line feeds, neither copied nor checked."""
        offsets = np.concatenate([[0], self.line_ends], dtype=np.int32)
        buffers = map(pa.py_buffer, (offsets, self.data))
        return pa.StringArray.from_buffers(len(self.line_ends), *buffers)

    def lines(self, faults: dict[int, str]) -> list[str]:
        """A line that is not text comes back empty, with a fault."""
        lines = []
        for number, line in enumerate(self.data.split(b"\n")[:-1], self.lines_before + 1):
            try:
                lines.append(line.decode())
            except UnicodeDecodeError:
                lines.append("")
                faults[number] = "is in another encoding: set data.encoding (cp1252, utf-16, ...)"
        return lines


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """The file, unzipped. A failure to read it, now or later, becomes an InputError."""
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if path == STANDARD_INPUT else None
            file = file or stack.enter_context(path.open("rb"))
            if not is_live(path) and file.peek(2).startswith(GZIP_MAGIC):
                file = stack.enter_context(gzip.open(file))
            yield file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name_of(path)}: cannot be read: {cause}") from None


class TextFile:
    """Hands out chunks. `chunk` is the last of them and, until one is asked for, the first."""

    chunk: Chunk
    _handed_out: bool

    def __init__(self, path: Path, encoding: str) -> None:
        self.name, self.live = name_of(path), is_live(path)
        self._path, self._encoding = path, encoding
        self.share_read = 1.0
        """How much of the file, as stored, has been read."""
        self._start()

    def next_chunk(self) -> Chunk | None:
        if self._handed_out:
            following = next(self._chunks, None)
            if following is None:
                return None
            self.chunk = following
        self._handed_out = True
        return self.chunk

    def extend_head(self) -> bool:
        """Add what comes next to the first chunk, for a header that it does not hold in full."""
        following = next(self._chunks, None)
        if following is not None:
            self.chunk = Chunk(self.chunk.data + following.data, 0, 0, following.unfinished)
        return following is not None

    def skip_to(self, line: int) -> None:
        """Start again after `line`, or at the end of a file that is shorter."""
        self.close()
        self._start()
        while self.chunk.last_line < line and (following := next(self._chunks, None)):
            self.chunk = following
        self.chunk = self.chunk.after(line)

    def close(self) -> None:
        self._chunks.close()

    def _start(self) -> None:
        self._chunks = self._read_chunks()
        self.chunk = next(self._chunks, Chunk(b"", 0, 0))
        self._handed_out = False

    def _read_chunks(self) -> Generator[Chunk, None, None]:
        lines = checksum = 0
        for text in self._read_whole_lines():
            unfinished = text[-1:] not in ("", "\n")
            data = text.encode(errors="surrogatepass") + b"\n" * unfinished
            chunk = Chunk(data, lines, checksum, unfinished)
            lines, checksum = chunk.last_line, zlib.crc32(chunk.data, checksum)
            yield chunk

    def _read_whole_lines(self) -> Iterator[str]:
        """A silent feed gives empty text now and then, so that its reader can do other things."""
        characters = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        rest = ""
        with open_bytes(self._path) as file:
            size = None if self.live else self._path.stat().st_size
            try:
                while True:
                    if self.live and not select.select([file], [], [], POLL_SECONDS)[0]:
                        yield ""
                        continue
                    if not (data := (file.read1 if self.live else file.read)(CHUNK_BYTES)):
                        break
                    if size:
                        self.share_read = getattr(file, "fileobj", file).tell() / size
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
        if rest:
            yield rest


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
