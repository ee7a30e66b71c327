"""How one frame differs from another, judged on thumbnails, in which sensor noise averages out."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

ROWS, COLUMNS = 18, 24
# A camera's clock lies within this many cells, somewhere along the top or the bottom edge.
CLOCK_ROWS, CLOCK_COLUMNS = 4, 12
# A cell has changed if it moved by so many times the middle cell's deviation, within these levels.
DEVIATIONS, LEVELS = 7, (8, 24)
# Below this correlation, two frames are of different scenes.
SAME_SCENE = 0.4


def thumbnail(frame: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(frame).resize((COLUMNS, ROWS), Image.Resampling.BOX), float)


def changed_share(earlier: np.ndarray, later: np.ndarray) -> float:
    """Of the cells of two thumbnails, leaving out the stretch of an edge that changed most."""
    moves = later - earlier
    noise = np.median(np.abs(moves - np.median(moves)))
    changed = np.abs(moves).max(axis=2) > np.clip(DEVIATIONS * noise, *LEVELS)
    edges = np.array([changed[:CLOCK_ROWS], changed[-CLOCK_ROWS:]]).sum(axis=1)
    clock = sliding_window_view(edges, CLOCK_COLUMNS, axis=1).sum(axis=2).max()
    return float((changed.sum() - clock) / changed.size)


def is_cut(earlier: np.ndarray, later: np.ndarray) -> bool:
    first, second = (each.mean(axis=2).ravel() - each.mean() for each in (earlier, later))
    return bool(first @ second < SAME_SCENE * np.linalg.norm(first) * np.linalg.norm(second))
