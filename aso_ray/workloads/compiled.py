"""How the kernels are compiled, and the records in which they keep their scalars.

Serial kernels do not allocate, so reference counting is off: on arrays this small it would cost
more than the arithmetic.
"""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
# Named scalars that a kernel changes in place. It is passed as one pointer.
Record = Any

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
_SHARED = (
    "workloads/compiled.py",
    "workloads/tiles.py",
    "optim/rules.py",
    "randomness.py",
    "plan.py",
)


def kernel(function: Function) -> Function:
    """An entry point from Python, cached on disk. It lets other threads run, to read ahead."""
    return _cached(function, nogil=True, forceinline=True, **_OPTIONS)


def parallel_kernel(function: Function) -> Function:
    """An entry point whose `prange` loops run on torch's threads, and may allocate."""
    return _cached(function, parallel=True, error_model="numpy", fastmath={"contract"})


def _cached(function: Function, **options: Any) -> Function:
    dispatcher: Any = njit(cache=True, **options)(function)
    # Numba watches only the entry point's own file, and would miss an edit to a routine it calls.
    dispatcher._cache._cache_file._source_stamp = _last_edit(Path(inspect.getfile(function)).parent)
    return dispatcher


@cache
def _last_edit(folder: Path) -> float:
    sources = [*folder.glob("*.py"), *(_PACKAGE / name for name in _SHARED)]
    return max(path.stat().st_mtime for path in sources)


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


def record(layout: np.dtype, **values: float) -> Record:
    """A record whose other fields are zero."""
    holder = np.zeros(1, layout)
    for name, value in values.items():
        holder[name] = value
    return holder[0]
