"""One file of named arrays and JSON notes: versioned, checksummed, and free of pickled code."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from aso_ray.errors import InputError
from aso_ray.files import atomic_writer
from aso_ray.plan import Arrays

FORMAT_VERSION = 1


class DamagedArchive(Exception):
    """A file is missing, cut short or altered."""


def write_archive(path: Path, arrays: Arrays, notes: dict[str, Any]) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(notes)
    header = {"format": str(FORMAT_VERSION), "notes": text, "crc32": _checksum(arrays, text)}
    with atomic_writer(path) as file:
        file.write(save(arrays, header))


def read_archive(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safe_open(path, "np") as file:
            header = file.metadata() or {}
            if int(header["format"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {header['format']}, and this aso-ray reads up to "
                    f"{FORMAT_VERSION}: upgrade it"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["crc32"] != _checksum(arrays, header["notes"]):
            raise DamagedArchive(f"{path.name} fails its checksum")
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise DamagedArchive(f"{path.name} cannot be read ({error})") from error
    return arrays, json.loads(header["notes"])


def _checksum(arrays: Arrays, text: str) -> str:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
