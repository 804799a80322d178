"""How our Numba code is compiled: float64 as written (no fast-math), without the GIL, cached on disk.

`kernel` marks what Python calls. `helper` and `inline` mark what only compiled code calls. They cannot allocate, and
in return count no references, which would otherwise cost more than their arithmetic.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event
from numba.extending import register_jitable

from world4scorer.progress import note

F = TypeVar("F", bound=Callable[..., Any])
_PACKAGE = Path(__file__).parent
# Where the kernels of other parts take helpers and constants from.
_SHARED = ("kernels.py", "scene/*.py", "pdm/*.py", "cameras/fan.py", "town/traffic.py")
_KERNELS: set[Callable[..., Any]] = set()


@cache
def _source_digest(part: Path) -> int:
    files = sorted({*part.glob("*.py"), *(file for pattern in _SHARED for file in _PACKAGE.glob(pattern))})
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def kernel(function: F) -> F:
    # Numba's cache would miss an edit to a helper in another file, so the cached name covers those files.
    function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename).parent):08x}"
    _KERNELS.add(function)
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        return cast(F, njit(**options)(function))


def helper(function: F) -> F:
    return cast(
        F, register_jitable(_nrt=False, error_model="numpy", forceinline=False, no_cfunc_wrapper=True)(function)
    )


def inline(function: F) -> F:
    return cast(F, register_jitable(_nrt=False, error_model="numpy", forceinline=True, no_cfunc_wrapper=True)(function))


class _CompileNotice(event.Listener):
    """Explains the pause on a kernel's first call."""

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if function in _KERNELS:
            note(f"Compiling {function.__name__.strip('_').replace('_', ' ')} for this machine (once; then cached).")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
