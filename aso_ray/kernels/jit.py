"""Compiling with Numba, through a cache on disk that is never stale and never needed."""

import logging
import re
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching

from aso_ray.core.machine import user_cache

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (aso_ray[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def jit(signature: Any = None, **options: Any) -> Callable[[Function], Function]:
    """As `njit`. With a `signature`, the function is loaded at once and not at its first call."""

    def decorate(function: Function) -> Function:
        dispatcher: Any = numba.njit(**options)(function)
        if _cache_folder():
            with suppress(RuntimeError):  # the disk has filled up since
                dispatcher._cache = _Cache(function)
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return decorate


class _ByContent(caching.InTreeCacheLocator):
    """Numba goes by a function's own file and where it lies. It would miss an edit to a file that
    the function calls, and compile again for each copy of the package that a job ships."""

    def get_cache_path(self) -> str:
        module = Path(self._py_file)
        return f"{_cache_folder()}/{numba.__version__}-{module.stem}-{source_stamp(module):08x}"

    def get_source_stamp(self) -> int:
        return source_stamp(Path(self._py_file))


class _Results(caching.CompileResultCacheImpl):
    _locator_classes = (_ByContent,)  # type: ignore[assignment]


class _Cache(caching.FunctionCache):
    _impl_class = _Results

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(sig, target_context)
        except (ImportError, AttributeError):  # another version has called it with its own types
            self.flush()
            found = None
        if found is None:
            _announce_compiling()
        return found


@cache
def _announce_compiling() -> None:
    log.info(
        "Compiling kernels, which can take a minute. Later runs find them in %s", _cache_folder()
    )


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
def _cache_folder() -> Path | None:
    given = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    for folder in filter(None, [given, user_cache() / "kernels", _ROOT / "aso_ray/__pycache__"]):
        with suppress(OSError, RuntimeError):
            (folder := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    log.warning(
        "Neither the install nor the home folder can be written, so each run compiles its kernels. "
        "Set NUMBA_CACHE_DIR to a folder that can keep them"
    )
    return None
