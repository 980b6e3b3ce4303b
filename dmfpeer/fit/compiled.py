"""How this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# No assumption that values are finite: divergence must show as NaN.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "afn"}}


def compiled(function: Function) -> Function:
    """Compile on first use. The result runs without the interpreter's lock, so threads use every core."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # There is nowhere to cache, as in a read-only container.
        return cast(Function, numba.njit(**_OPTIONS)(function))
