"""Frames side by side in one picture, each with a caption."""

import dataclasses
import math
from contextlib import closing
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from aso_ray.streams.video.clip import Clip, Cursor

WIDTH, HEIGHT, CAPTION, GAP = 224, 168, 30, 6
PAPER, INK = "#1c1c1c", "#f0f0f0"


def frame_after(clip: Clip, cursor: Cursor) -> Image.Image:
    """All of it, where the model saw only its centre."""

    def fit(picture: np.ndarray, aspect: float) -> np.ndarray:
        image = Image.fromarray(picture)
        upright = image.resize((round(image.width * aspect), image.height))
        return np.asarray(ImageOps.pad(upright, (WIDTH, HEIGHT), color=PAPER))

    form = clip.format._replace(width=WIDTH, height=HEIGHT, fit=fit)
    with closing(dataclasses.replace(clip, format=form).chunks(cursor)) as chunks:
        return Image.fromarray(next(chunks)["pixels"][0])


def contact_sheet(pictures: list[Image.Image], rows: list[dict[str, Any]]) -> Image.Image:
    columns = min(math.ceil((1.5 * len(rows)) ** 0.5), len(rows))
    across, down = WIDTH + GAP, HEIGHT + CAPTION + GAP
    size = GAP + columns * across, GAP + math.ceil(len(rows) / columns) * down
    sheet = Image.new("RGB", size, PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for place, (picture, row) in enumerate(zip(pictures, rows, strict=True)):
        left, top = GAP + place % columns * across, GAP + place // columns * down
        sheet.paste(picture, (left, top))
        name = PurePosixPath(row["source"]).name.encode(errors="replace").decode()
        while pen.textlength(name.replace("\n", " "), font) > WIDTH:
            name = name[1:]  # the end of a name is what tells recordings apart
        *_, (measure, score) = row.items()
        time = "" if row["seconds"] == "" else f"at {row['seconds']:.1f} s   "
        caption = f"{row['rank']}.  {time}{measure} {score:.2f}\n{name}"
        pen.multiline_text((left, top + HEIGHT + 2), caption, INK, font, spacing=2)
    return sheet
