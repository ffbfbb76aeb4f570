"""What the numba kernels share: compiler settings, vectorisable maths and a thread pool."""

from .compiler import inline, kernel, lean_kernel
from .lanes import any_lane, where
from .maths import exp32, exp64, log1p32, log1p64, log64
from .threads import thread_count, thread_map

__all__ = [
    "any_lane",
    "exp32",
    "exp64",
    "inline",
    "kernel",
    "lean_kernel",
    "log1p32",
    "log1p64",
    "log64",
    "thread_count",
    "thread_map",
    "where",
]
