"""How wafertool compiles its loops."""

from collections.abc import Callable

import numba


def compiled[Function: Callable](function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code wherever numba can write."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # a read-only install and no home: every run compiles afresh
        return numba.njit(function, nogil=True, error_model="numpy")
