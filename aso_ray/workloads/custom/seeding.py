"""Keeping the draws of the user's code apart from each other, and the same in every run."""

import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aso_ray.workloads.torch_state import seeded


@contextmanager
def python_seeded(key: int) -> Iterator[None]:
    """As `seeded`, for NumPy's generator and Python's."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        random.seed(key)
        np.random.seed(key % 2**32)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def drawn_from(state: Tensor, samples: Iterator[Any]) -> Iterator[Any]:
    """Samples that are made as they are read go on with a generator state of their own."""
    while True:
        with seeded(0):
            torch.set_rng_state(state)
            ahead = list(itertools.islice(samples, 1))
            state = torch.get_rng_state()
        if not ahead:
            return
        yield ahead[0]
