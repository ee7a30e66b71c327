"""How the kernels are compiled, and the records in which they keep their scalars.

Kernels do not allocate, so reference counting is off: on arrays this small it would cost more than
the arithmetic.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
# Named scalars that a kernel changes in place. It is passed as one pointer.
Record = Any

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[2]
_SOURCES = [*Path(__file__).parent.glob("*.py"), *_PACKAGE.glob("optim/*.py")]
_SOURCES += [_PACKAGE / "randomness.py", _PACKAGE / "plan.py"]
_STAMP = max(path.stat().st_mtime for path in _SOURCES)


def kernel(function: Function) -> Function:
    """An entry point from Python, cached on disk. It lets other threads run, to read ahead."""
    dispatcher: Any = njit(cache=True, nogil=True, forceinline=True, **_OPTIONS)(function)
    # Numba watches only the entry point's own file, and would miss an edit to a routine it calls.
    dispatcher._cache._cache_file._source_stamp = _STAMP
    return dispatcher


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
