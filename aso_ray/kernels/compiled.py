"""How the kernels are compiled, and the records in which they keep their scalars.

Serial kernels do not allocate, so reference counting is off: on arrays this small it would cost
more than the arithmetic.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from aso_ray.kernels.jit import Function, jit

# Named scalars that a kernel changes in place. It is passed as one pointer.
Record = Any

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """An entry point from Python, cached on disk. It lets other threads run, to read ahead."""
    return jit(nogil=True, forceinline=True, **_OPTIONS)(function)


def parallel_kernel(function: Function) -> Function:
    """An entry point whose `prange` loops run on torch's threads, and may allocate."""
    return jit(parallel=True, error_model="numpy", fastmath={"contract"})(function)


def routine(function: Function) -> Function:
    """A function that is compiled for the kernels that call it, and is plain Python otherwise."""
    return register_jitable(**_OPTIONS)(function)


def allocating(function: Function) -> Function:
    """The rare routine that makes temporary arrays."""
    return register_jitable(**_OPTIONS | {"_nrt": True})(function)


def inlined(function: Function) -> Function:
    """A routine that is compiled into its callers, to spare passing its arguments."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def fields(**kinds: type) -> np.dtype:
    return np.dtype((np.record, np.dtype(list(kinds.items()), align=True)))


def record(dtype: np.dtype, **values: float) -> Record:
    """A record whose other fields are zero."""
    holder = np.zeros(1, dtype)
    for name, value in values.items():
        holder[name] = value
    return holder[0]
