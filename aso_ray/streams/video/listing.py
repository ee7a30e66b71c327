"""Finding the clips in a folder, in the order that a person would put them in."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aso_ray.core.errors import InputError
from aso_ray.core.files import natural_key
from aso_ray.core.objects import AnyPath, ObjectPath
from aso_ray.core.settings import URL, any_path
from aso_ray.streams.video.cache import CachedVideo, FrameCache
from aso_ray.streams.video.clip import Clip, FrameFormat
from aso_ray.streams.video.decoding import VideoFile
from aso_ray.streams.video.images import ImageSequence

log = logging.getLogger(__name__)

VIDEO_ENDINGS = (
    *(".3gp", ".asf", ".avi", ".dav", ".flv", ".gif", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"),
    *(".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob"),
    *(".webm", ".wmv", ".y4m"),
)
IMAGE_ENDINGS = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MANIFEST_ENDINGS = (".m3u", ".txt")


class ClipFinder(NamedTuple):
    format: FrameFormat
    cache: FrameCache | None = None
    missing_ok: bool = False
    """A manifest may list files that have been deleted since."""

    def video(self, path: AnyPath, name: str, label: str | None = None) -> Clip:
        video = name, self.format, label, path
        return CachedVideo(*video, cache=self.cache) if self.cache else VideoFile(*video)

    def footage(self, path: AnyPath, key: str) -> list[Clip]:
        """A video, a manifest of paths, a folder's videos, or failing those, its images: a clip
        for each subfolder. Beside videos, images are thumbnails."""
        if not path.exists():
            raise InputError(f"{key}: {path} does not exist")
        if path.suffix.lower() in MANIFEST_ENDINGS and path.is_file():
            return self._manifest(path, key)
        if not path.is_dir():
            return [self._single(path, path.name)]
        clips = [self.video(path / name, name) for name in videos_in(path)]
        folders: dict[str, list[AnyPath]] = {}
        for file in () if clips else _files(path, IMAGE_ENDINGS):
            folders.setdefault(_name(file.parent, path), []).append(file)
        clips += (ImageSequence(name, self.format, None, files) for name, files in folders.items())
        if not clips:
            raise InputError(f"{key}: {path} holds no videos or images")
        return clips

    def stills_or_footage(self, path: AnyPath) -> list[Clip]:
        """As `footage`, but with each image on its own, under its own name."""
        only_images = path.is_dir() and not any(_files(path, VIDEO_ENDINGS))
        files = _files(path, IMAGE_ENDINGS) if only_images else ()
        return [self._single(it, _name(it, path)) for it in files] or self.footage(path, "footage")

    def labelled(self, path: AnyPath, key: str) -> list[Clip]:
        """A folder for each class; each video or image in it is one example."""
        if not path.is_dir():
            raise InputError(f"{key}: {path} is not a folder")
        files = list(_files(path, VIDEO_ENDINGS)) or _files(path, IMAGE_ENDINGS)
        names = (_name(file, path) for file in files if file.parent != path)
        clips = [self._single(path / name, name, name.partition("/")[0]) for name in names]
        if len({clip.label for clip in clips}) < 2:
            raise InputError(f"{key}: {path} needs a folder of videos or images for each class")
        return clips

    def _single(self, path: AnyPath, name: str, label: str | None = None) -> Clip:
        if path.suffix.lower() in IMAGE_ENDINGS:
            return ImageSequence(name, self.format, label, [path])
        return self.video(path, name, label)

    def _manifest(self, path: AnyPath, key: str) -> list[Clip]:
        clips, missing = [], []
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
        for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
            if line and not line.startswith("#"):
                place = f"{path}, line {number}"
                entry = any_path(line, place) if URL.match(line) else path.parent / line
                if entry.is_file():
                    clips.append(self._single(entry, line))
                else:
                    missing.append(f"{place}: {entry} is not a file")
        if missing and not self.missing_ok:
            raise InputError(missing[0])
        if missing:
            log.warning("Passing over %d listed files, first %s", len(missing), missing[0])
        if not clips:
            raise InputError(f"{key}: {path} lists no videos")
        return clips


def videos_in(folder: AnyPath) -> list[str]:
    return [_name(file, folder) for file in _files(folder, VIDEO_ENDINGS)]


def _files(
    folder: AnyPath, endings: tuple[str, ...], above: tuple[AnyPath, ...] = ()
) -> Iterator[AnyPath]:
    """Depth first, without hidden files such as the `._clip.mp4` that macOS leaves."""
    if (real := folder.resolve()) in above:  # a link back up the tree
        return
    try:
        entries = sorted(_entries(folder), key=lambda entry: natural_key(entry.name))
    except OSError as error:
        if not above:
            raise InputError(f"{folder}: {error.strerror}") from None
        log.warning("Passing over %s: %s", folder, error.strerror)  # such as a disk's lost+found
        return
    for entry in entries:
        path = entry if isinstance(entry, ObjectPath) else Path(entry)
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _files(path, endings, (*above, real))
        elif path.suffix.lower() in endings and entry.is_file():
            yield path


def _entries(folder: AnyPath) -> Iterator[ObjectPath | os.DirEntry[str]]:
    """Either kind knows whether it is a folder without another call."""
    return folder.iterdir() if isinstance(folder, ObjectPath) else os.scandir(folder)


def _name(path: AnyPath, root: Any) -> str:
    return path.relative_to(root).as_posix()
