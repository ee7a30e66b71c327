"""Counter-based randomness: a draw depends on its key and on nothing drawn before.

There is no generator state to save, and neither the number of actors nor the way a stream is cut
into blocks can change a result.
"""

import numpy as np

from aso_ray.kernels.jit import jit


@jit()
def derive(key: int, index: int) -> int:
    """The `index`-th child of `key`, below 2**63: SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = np.uint64(key) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)))


@jit()
def uniform(key: int, index: int) -> float:
    """The `index`-th draw of `key`, strictly between 0 and 1."""
    return ((derive(key, index) >> 11) + 0.5) / 2.0**52
