"""The decorator that makes kernels."""

from collections.abc import Callable
from hashlib import sha256
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from paceline.processors.core.base.numba_patches import OPTIONS

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile for Python to call, with a disk cache."""
    # Numba checks a cached kernel against its own file alone, so the cache's name covers all else that it uses.
    recipe = repr((_recipe(function), function.__annotations__, sorted(OPTIONS)))
    function.__qualname__ += "_" + sha256(recipe.encode()).hexdigest()[:12]
    return cast(Function, numba.njit(cache=True, **OPTIONS)(function))


def vector_kernel(function: Function) -> Function:
    """Compile a long loop for other kernels to call, with Numba's own optimisation, which vectorises it.

    No sum is reordered, so the results are the same on every processor.
    """
    return register_jitable(_nrt=False, error_model="numpy")(function)


def _recipe(used: Any) -> str:
    """A kernel's code, with the constants and the kernels that it names. These must be defined above it."""
    used = getattr(used, "py_func", used)
    if not isinstance(used, FunctionType):
        return repr(used if isinstance(used, int | float) else getattr(used, "_fields", None))
    code = used.__code__
    return repr((code.co_code, code.co_consts, [(name, _recipe(used.__globals__.get(name))) for name in code.co_names]))
