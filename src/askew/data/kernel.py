"""Compiled loops: one decorator, and one cache on disk."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from askew.data.arrays import CACHE_LINE
from askew.data.cache import cache_home

Function = TypeVar("Function", bound=Callable[..., Any])

# The folder is a setting of the whole process, and threads may import kernels at the same time.
_CHOOSING_FOLDER = threading.Lock()


@cache
def cache_folder() -> Path:
    """Name the folder after all kernel sources, since numba misses a change in a helper from another file."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        source = path.read_bytes()
        # Kernels also take in the constants that stand beside their records.
        if b"@kernel" in source or path.name == "records.py":
            digest.update(source)
    return cache_home() / f"kernels-{digest.hexdigest()[:16]}"


def kernel(function: Function) -> Function:
    """Compile a function on first use. It runs without the GIL, and cannot allocate arrays."""
    # Without numba's runtime, passing an array to a helper costs no atomic reference count.
    options = {"nogil": True, "error_model": "numpy", "_nrt": False, "forceinline": True}
    with _CHOOSING_FOLDER:
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        finally:
            numba.config.CACHE_DIR = users_folder


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, row: Any) -> Any:
    """In a kernel, `prefetch(array, row)` asks the processor to load a row into its cache, and does not wait."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        start = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        # For reading, into every level of the cache, and of data.
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]
        kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [start.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        size = context.get_abi_sizeof(data.type.pointee)
        for offset in {*range(0, size, CACHE_LINE), size - 1}:
            builder.call(function, [builder.gep(start, [cgutils.intp_t(offset)]), *hints])

    return numba.void(array, row), emit
