"""Checkpoints: the named arrays of each part of a run, stored without looking inside.

The buffer can be gigabytes, so it lives in segments that checkpoints share. Each checkpoint adds a
segment for the slots filled since the one before, and lists the older ones that it still needs.
"""

import logging
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from aso_ray.core.errors import InputError
from aso_ray.core.files import PARTIAL_SUFFIX
from aso_ray.core.plan import Arrays, Ints
from aso_ray.core.settings import Settings
from aso_ray.store import format1
from aso_ray.store.archive import DamagedArchive, read_archive, write_archive

log = logging.getLogger(__name__)

SEGMENT_BYTES = 2**28
# A segment with less than this share of its samples still in the buffer is written anew.
SPARSE_SHARE = 0.25
EMPTY, UNSAVED = -1, -2


class CheckpointConfig(Settings):
    every_seconds: PositiveFloat = 60
    """Time between checkpoints. It stretches so that they take at most 2% of the run."""
    every_steps: PositiveInt | None = None
    """Also save at every multiple of this step count."""
    keep: int = Field(2, ge=1)
    """How many checkpoints stay on disk."""


class Checkpoint(NamedTuple):
    parts: dict[str, Arrays]
    notes: dict[str, Any]


class CheckpointReader:
    def __init__(self, folder: Any) -> None:
        self.folder = folder
        self.damaged: list[Path] = []
        self.segments: dict[int, Ints] = {}
        """The slots in each segment of the loaded checkpoint."""

    def load(self) -> Checkpoint | None:
        """The newest whole checkpoint, if any was written. `buffer` then gives its samples."""
        return self._newest

    @cached_property
    def _newest(self) -> Checkpoint | None:
        for path in reversed(saved_states(self.folder)):
            try:
                arrays, notes = read_archive(path)
                self.segments = {n: self._read_segment(n)["/slots"] for n in notes["segments"]}
                checkpoint = Checkpoint(_split_parts(arrays), notes["run"])
                if "trainer" in checkpoint.parts:
                    format1.upgrade(*checkpoint)
                return checkpoint
            except DamagedArchive as damage:
                log.warning("Checkpoint %s is damaged and is passed over: %s", path.name, damage)
                self.damaged.append(path)
        if self.damaged:
            raise InputError(
                f"{self.folder}: every checkpoint is damaged. Delete this folder to start over"
            )
        return None

    def buffer(self) -> Iterator[tuple[Ints, Arrays]]:
        """Slots and their contents, oldest first: a later entry replaces an earlier one."""
        for contents in map(self._read_segment, self.segments):
            yield contents.pop("/slots"), contents

    def _read_segment(self, segment: int) -> Arrays:
        return read_archive(_segment_path(self.folder, segment))[0]


class CheckpointWriter:
    """Goes on from whatever its reader has loaded."""

    def __init__(self, reader: CheckpointReader, slots: int, sample_bytes: int, keep: int) -> None:
        self.folder = reader.folder
        self._keep = keep
        self._segment_slots = max(1, SEGMENT_BYTES // sample_bytes)
        # The segment that holds each slot's sample. The spare entry absorbs NO_SLOT.
        self._owners = np.full(slots + 1, EMPTY)
        for segment, held in reader.segments.items():
            self._owners[held] = segment
        self._segment_sizes = {segment: len(held) for segment, held in reader.segments.items()}
        self._needed_by: dict[Path, list[int]] = {}
        self.folder.mkdir(exist_ok=True)
        for path in reader.damaged:
            path.rename(path.with_suffix(".damaged"))

    def mark_filled(self, slots: Ints) -> None:
        self._owners[slots] = UNSAVED

    def save(
        self, samples: int, checkpoint: Checkpoint, read_slots: Callable[[Ints], Arrays]
    ) -> None:
        self._save_buffer(read_slots)
        arrays = {
            f"{part}/{name}": array
            for part, state in checkpoint.parts.items()
            for name, array in state.items()
        }
        notes = {"run": checkpoint.notes, "segments": list(self._segment_sizes)}
        path = self.folder / f"state-{samples:012d}.safetensors"
        write_archive(path, arrays, notes)
        self._needed_by[path] = list(self._segment_sizes)
        self._prune()

    def _save_buffer(self, read_slots: Callable[[Ints], Arrays]) -> None:
        owners = self._owners[:-1]
        for segment, size in list(self._segment_sizes.items()):
            if np.count_nonzero(live := owners == segment) < SPARSE_SHARE * size:
                owners[live] = UNSAVED
                del self._segment_sizes[segment]
        unsaved = np.flatnonzero(owners == UNSAVED)
        segment = max(self._segments_on_disk(), default=0)
        for start in range(0, len(unsaved), self._segment_slots):
            slots = unsaved[start : start + self._segment_slots]
            segment += 1
            write_archive(
                _segment_path(self.folder, segment), read_slots(slots) | {"/slots": slots}, {}
            )
            owners[slots] = segment
            self._segment_sizes[segment] = len(slots)

    def _prune(self) -> None:
        states = saved_states(self.folder)
        for path in states[: -self._keep]:
            path.unlink()
            self._needed_by.pop(path, None)
        needed = set()
        for path in states[-self._keep :]:
            if path not in self._needed_by:
                try:
                    self._needed_by[path] = read_archive(path)[1]["segments"]
                except DamagedArchive:
                    self._needed_by[path] = []
            needed.update(self._needed_by[path])
        for segment in set(self._segments_on_disk()) - needed:
            _segment_path(self.folder, segment).unlink()
        for partial in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()

    def _segments_on_disk(self) -> list[int]:
        return [int(path.stem[-8:]) for path in self.folder.glob("buffer-*.safetensors")]


def _segment_path(folder: Path, segment: int) -> Path:
    return folder / f"buffer-{segment:08d}.safetensors"


def saved_states(folder: Any) -> list[Path]:
    """The checkpoints in a folder, oldest first."""
    return sorted(folder.glob("state-*.safetensors"))


def saved_samples(folder: Path) -> int:
    """How many samples the newest checkpoint has seen."""
    return max((int(path.stem.removeprefix("state-")) for path in saved_states(folder)), default=0)


def _split_parts(arrays: Arrays) -> dict[str, Arrays]:
    parts: dict[str, Arrays] = {}
    for key, array in arrays.items():
        part, name = key.split("/", 1)
        parts.setdefault(part, {})[name] = array
    return parts
