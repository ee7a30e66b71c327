"""One file of named arrays and JSON notes: versioned, checksummed, and free of pickled code."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from aso_ray.core.errors import InputError, RunError
from aso_ray.core.files import atomic_writer
from aso_ray.core.objects import AnyPath
from aso_ray.core.plan import Arrays

FORMAT_VERSION = 2
# Format 1 has the notes in the header, which safetensors limits to 100 MB.
NOTES = "/notes"


class DamagedArchive(Exception):
    """A file is missing, cut short or altered."""


def write_archive(path: Path, arrays: Arrays, notes: dict[str, Any]) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    arrays[NOTES] = np.frombuffer(json.dumps(notes).encode(), np.uint8)
    metadata = {"format": str(FORMAT_VERSION), "crc32": _checksum(arrays, "")}
    with atomic_writer(path) as file:
        file.writelines(_as_safetensors(arrays, metadata))


def read_archive(path: AnyPath) -> tuple[Arrays, dict[str, Any]]:
    try:
        content = path.read_bytes()
        header_end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:header_end])["__metadata__"]
        if int(header["format"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {header['format']}, and this aso-ray reads up to "
                f"{FORMAT_VERSION}: upgrade it"
            )
        arrays = load(content)
        if header["crc32"] != _checksum(arrays, header.get("notes", "")):
            raise DamagedArchive(f"{path.name} fails its checksum")
    except (FileNotFoundError, SafetensorError, KeyError, ValueError) as error:
        raise DamagedArchive(f"{path.name} cannot be read ({error})") from error
    except OSError as error:  # says nothing about the file, which may be whole
        raise RunError(f"{path} cannot be read: {error.strerror}") from error
    return arrays, json.loads(header.get("notes") or arrays.pop(NOTES).tobytes())


def _as_safetensors(arrays: Arrays, metadata: dict[str, str]) -> list[Any]:
    """The file in pieces, which are views. The library's `save` holds three copies of it all."""
    header: dict[str, Any] = {"__metadata__": metadata}
    pieces, offset = [], 0
    for name, array in sorted(arrays.items(), key=lambda entry: -entry[1].itemsize):  # aligned
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        span = offset, (offset := offset + array.nbytes)
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
        pieces.append(_bytes_of(array))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *pieces]


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _checksum(arrays: Arrays, text: str) -> str:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(_bytes_of(array), crc)
    return f"{crc:08x}"
