"""Compiling with Numba, through a cache on disk that is never stale and never needed."""

import logging
import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (aso_ray[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def jit(signature: Any = None, **options: Any) -> Callable[[Function], Function]:
    """As `njit`. With a `signature`, the function is loaded at once and not at its first call."""

    def decorate(function: Function) -> Function:
        dispatcher: Any = njit(**options)(function)
        try:
            dispatcher.enable_caching()
        except RuntimeError:
            _say_that_nothing_is_cached()
        else:
            # Numba watches the function's own file, and would miss an edit to one that it calls.
            # It checks the version before it unpickles types, whose classes may be gone.
            index, source = dispatcher._cache._cache_file, Path(function.__code__.co_filename)
            index._source_stamp = source_stamp(source)
            index._version = index._version, index._source_stamp
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return decorate


@cache
def source_stamp(module: Path) -> int:
    """A checksum of a module and of all that it imports from this package, however indirectly."""
    found, waiting = set(), [module]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _read(path)[1]
    return zlib.crc32(repr(sorted(_read(path)[0] for path in found)).encode())


@cache
def _read(module: Path) -> tuple[int, list[Path]]:
    text, imported = module.read_text(encoding="utf-8"), []
    for package, names in _IMPORT.findall(text):
        base = _ROOT.joinpath(*package.split("."))
        inside = [base / name for name in re.findall(r"\w+", names)] if base.is_dir() else [base]
        imported += [path for it in inside if (path := it.with_suffix(".py")).is_file()]
    return zlib.crc32(text.encode()), imported


@cache
def _say_that_nothing_is_cached() -> None:
    log.warning(
        "Neither the install nor the home folder can be written, so each run compiles its kernels. "
        "Set NUMBA_CACHE_DIR to a folder that can keep them"
    )
