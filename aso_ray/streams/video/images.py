"""Image files, in order, as a clip."""

import base64
import functools
import hashlib
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.streams.video import clip
from aso_ray.streams.video.clip import Chunks, Clip, Cursor, Pick, UnreadableClip
from aso_ray.streams.video.decoding import file_fingerprint

KEY_BYTES = 8


@dataclass(eq=False)
class ImageSequence(Clip):
    """Images have no times, so `fps` leaves them all in; `stride` applies. An image's stamp is its
    place among all the files."""

    files: list[AnyPath]
    _keys: list[bytes] = field(default_factory=list)

    def count(self) -> int:
        return -(-len(self.files) // self.format.stride)

    def chunks(self, after: Cursor = clip.START) -> Chunks:
        """A broken image costs only itself: the rest are read, and then it is reported."""
        problems, stride = [], self.format.stride
        places = range(after.stamp + stride if after.frames else 0, len(self.files), stride)
        for start in range(0, len(places), clip.CHUNK_FRAMES):
            frames = []
            for place in places[start : start + clip.CHUNK_FRAMES]:
                try:
                    frames.append((place, np.nan, 0, self._load(self.files[place])))
                except UnreadableClip as problem:
                    problems.append(problem)
            yield np.array(frames, self.format.dtype)
        if problems:
            raise UnreadableClip(f"{len(problems)} of its images are broken, first {problems[0]}")

    def pick(self, *picks: Pick) -> list[np.ndarray]:
        paths = self.files[:: self.format.stride]

        @functools.cache
        def load(index: int) -> np.ndarray:
            """The next image stands in for a broken one."""
            for path in paths[index:] + paths[:index]:
                with suppress(UnreadableClip):
                    return self._load(path)
            return self._load(paths[index])

        return [np.stack([*map(load, each.indices(len(paths)))]) for each in picks]

    def fingerprint(self) -> Any:
        """A key for each image."""
        self._keys = self._keys or [_key(path) for path in self.files]
        return base64.b64encode(b"".join(self._keys)).decode()

    def continued(self, earlier: Any, cursor: Cursor, first_frame: int | None) -> Cursor | None:
        """Moves the images that were read to the front, wherever the new ones fall among them."""
        if not isinstance(earlier, str):
            return None
        keys = base64.b64decode(earlier)[: (cursor.stamp + 1) * KEY_BYTES]
        read = {keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)}
        self.fingerprint()
        pairs = sorted(zip(self._keys, self.files, strict=True), key=lambda p: p[0] not in read)
        self._keys, self.files = [key for key, _ in pairs], [path for _, path in pairs]
        count = sum(key in read for key in self._keys)
        return Cursor(-(-count // self.format.stride), count - 1)

    def upgraded(self, earlier: Any, cursor: Cursor) -> tuple[Any, Cursor]:
        """There was one checksum of the names and sizes, and a stamp counted only kept images."""
        count, stride = earlier[0] if earlier else 0, self.format.stride
        listing = "".join(f"{p.name!a}{p.stat().st_size}" for p in self.files[::stride][:count])
        if earlier != [count, zlib.crc32(listing.encode())]:
            raise InputError(
                f"data.path has changed: the images of {self.name} are not those that the run "
                "read. Put them back, or start a new run with --from"
            )
        last = count - 1 if cursor.stamp == clip.NO_STAMP else cursor.stamp
        self.fingerprint()
        keys = b"".join(self._keys[: count * stride])
        return base64.b64encode(keys).decode(), Cursor(cursor.frames, last * stride)

    def _load(self, path: AnyPath) -> np.ndarray:
        size = self.format.width, self.format.height
        try:
            with path.open("rb") as file, Image.open(file) as image:
                if not self.format.fit:
                    image.draft("RGB", (max(size), max(size)))  # JPEG can decode at a lower scale
                upright: Image.Image = ImageOps.exif_transpose(image)
                if upright.mode.startswith("I;16"):  # converting would clip it to white
                    upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                if self.format.fit:
                    return self.format.fit(np.asarray(upright.convert("RGB")), 1)
                fitted = ImageOps.fit(upright.convert("RGB"), size, Image.Resampling.BILINEAR)
                return np.asarray(fitted)
        except UnidentifiedImageError:
            raise UnreadableClip(f"{path.name}: is no image") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise UnreadableClip(f"{path.name}: {error}") from error


def _key(path: AnyPath) -> bytes:
    content = None
    with suppress(OSError):  # reading it will report that
        content = file_fingerprint(path)
    return hashlib.blake2b(ascii((path.name, content)).encode(), digest_size=KEY_BYTES).digest()
