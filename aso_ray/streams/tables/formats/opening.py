"""Opening a table in whichever format it has."""

import re
from collections.abc import Collection

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.config import TableConfig, is_live
from aso_ray.streams.tables.formats.arff import open_arff
from aso_ray.streams.tables.formats.delimited import open_delimited
from aso_ray.streams.tables.formats.jsonl import JsonLinesSource
from aso_ray.streams.tables.formats.libsvm import LABEL, LibsvmSource
from aso_ray.streams.tables.formats.source import Source, TableLayout
from aso_ray.streams.tables.formats.text import TextFile, open_bytes
from aso_ray.streams.tables.vocabulary import fold

PARQUET_MAGIC = b"PAR1"
ARCHIVE_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"BZh91AY", b"\x28\xb5\x2f\xfd")
# By content, since these files are as often named .txt or .data as anything else.
OPENINGS = {
    "jsonl": rb'\s*(\{\s*["}]|\[\s*\{)',
    "arff": rb"(\s|%.*\n)*+@relation",
    "libsvm": rb"(\s|#.*\n|[-+.\d]+ *\n)*+([-+.\w]+[ \t]+)?(qid:\d+ )?"
    rb"(\d+:[-+.\de]+[ \t]*)++(#.*)?\n",
}


def open_source(config: TableConfig, known: Collection[str] = ()) -> Source:
    """`known` are the names of the columns that an earlier table had."""
    if config.path is None:
        raise InputError("data.path: name a table's file, or - for standard input")
    if not is_live(config.path):
        with open_bytes(config.path) as file:
            magic = file.read(8)
        if magic.startswith(ARCHIVE_MAGICS):
            raise InputError(f"{config.path}: is a workbook or an archive: save it as CSV")
        if config.format == "parquet" or (not config.format and magic.startswith(PARQUET_MAGIC)):
            from aso_ray.streams.tables.formats.parquet import ParquetSource  # Slow to import.

            return ParquetSource(config.path)
    elif config.format == "parquet":
        raise InputError("data.format: Parquet cannot be read from a pipe")
    text = TextFile(config.path, config.encoding)
    match config.format or _tell_format(text):
        case "jsonl":
            return JsonLinesSource(text, has_ids=config.id is not None)
        case "libsvm":
            return LibsvmSource(text, TableLayout([LABEL]))
        case "arff":
            return open_arff(text)
    first_line = text.chunk.data[: text.chunk.data.find(b"\n")].decode(errors="replace")
    if fold(first_line.strip('"')) in map(fold, known):  # one column, so no separator to tell
        config = config.model_copy(update={"separator": config.separator or "\t", "header": True})
    return open_delimited(text, config)


def _tell_format(text: TextFile) -> str:
    while re.fullmatch(rb"(\s|[#%].*\n)*+", text.chunk.data) and text.extend_head():
        pass
    for name, opening in OPENINGS.items():
        if re.match(opening, text.chunk.data, re.IGNORECASE):
            return name
    return "delimited"
