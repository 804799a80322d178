"""How our Numba code is compiled: float64 as written (no fast-math), without the GIL, cached on disk.

`kernel` marks what Python calls. `helper` and `inline` mark what only compiled code calls. They cannot allocate, and
in return count no references, which would otherwise cost more than their arithmetic.
"""

from __future__ import annotations

import pickle
import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import config, event
from numba.core.caching import IndexDataCacheFile
from numba.extending import register_jitable

from world4scorer.jobs.progress import note

F = TypeVar("F", bound=Callable[..., Any])
_PACKAGE = Path(__file__).parent
_KERNELS: set[Callable[..., Any]] = set()
_IMPORT = re.compile(r"^from world4scorer([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _imported_files(file: Path) -> list[Path]:
    """Our source files that this one imports at its top."""
    files = []
    for dotted_name, names in _IMPORT.findall(file.read_text(encoding="utf-8")):
        path = _PACKAGE.joinpath(*dotted_name.split("."))
        modules = [path / name for name in re.findall(r"\w+", names)] if path.is_dir() else [path]
        files += [module.with_suffix(".py") for module in modules]
    return [path for path in files if path.is_file()]


@cache
def _source_digest(file: Path) -> int:
    """A checksum of all the source from which a file's kernels can take helpers and constants, and NumPy's version."""
    files = {file, Path(__file__)}
    waiting = [file]
    while waiting:
        new = set(_imported_files(waiting.pop())) - files
        files |= new
        waiting += new
    return zlib.crc32(b"".join([np.__version__.encode(), *(path.read_bytes() for path in sorted(files))]))


class _CheckedFiles(IndexDataCacheFile):
    """Numba's cache files, where a damaged one counts as absent, so that its kernel is compiled and saved again."""

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # A damaged pickle can raise anything.
            return {}

    def _save_data(self, name: str, data: Any) -> None:
        content = self._dump(data)
        super()._save_data(name, (zlib.crc32(content), content))

    def _load_data(self, name: str) -> Any:
        try:
            checksum, content = super()._load_data(name)
        except Exception:
            return None
        # Damaged machine code would still load, and then crash or compute something else.
        return pickle.loads(content) if zlib.crc32(content) == checksum else None


def kernel(function: F) -> F:
    # Numba's cache would miss an edit to a helper in another file, so the cached name covers those files.
    function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename)):08x}"
    _KERNELS.add(function)
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        compiled: Any = njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        return cast(F, njit(**options)(function))
    if not config.DISABLE_JIT:  # type: ignore[attr-defined]
        compiled._cache._cache_file.__class__ = _CheckedFiles  # Numba has no public way to choose them.
    return cast(F, compiled)


def helper(function: F) -> F:
    return _for_compiled_code(function, force_inline=False)


def inline(function: F) -> F:
    return _for_compiled_code(function, force_inline=True)


def _for_compiled_code(function: F, force_inline: bool) -> F:
    if function.__closure__:
        # Numba links by name, and tells one factory's closures apart by a number that each process counts for itself.
        # Where two processes have filled the cache, a kernel could be linked to the wrong closure without any error.
        captured = pickle.dumps([cell.cell_contents for cell in function.__closure__])
        function.__qualname__ += f"_{zlib.crc32(captured):08x}"
    register = register_jitable(_nrt=False, error_model="numpy", forceinline=force_inline, no_cfunc_wrapper=True)
    return cast(F, register(function))


class _CompileNotice(event.Listener):
    """Explains the pause on a kernel's first call."""

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if function in _KERNELS:
            note(f"Compiling {function.__name__.strip('_').replace('_', ' ')} for this machine (once; then cached).")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
