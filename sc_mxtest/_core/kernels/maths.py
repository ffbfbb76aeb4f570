"""exp and log as short polynomials, for use inside kernels.

numba's own call the C library one value at a time; these vectorise. They take finite
arguments, and the logarithms positive ones. The suffix is the width of the float.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .compiler import inline

f32 = np.float32
_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # Few bits, so that its product with an exponent is exact.
_LN2_LOW = -2.1219444005469057e-4


def _reinterpreter(source: Any, result: Any) -> Any:
    @intrinsic
    def reinterpret(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(result))

        return result(source), generate

    return reinterpret


bits32 = _reinterpreter(types.float32, types.int32)
bits64 = _reinterpreter(types.float64, types.int64)
_from_bits32 = _reinterpreter(types.int32, types.float32)
_from_bits64 = _reinterpreter(types.int64, types.float64)


@inline
def exp32(x: np.float32) -> np.float32:
    """exp(x) to a relative 2e-7. It is 0 below -80, and constant above 80."""
    clipped = min(max(x, f32(-80)), f32(80))
    k = np.floor(clipped * f32(1 / _LN2) + f32(0.5))
    r = clipped - k * f32(_LN2_HIGH) - k * f32(_LN2_LOW)
    r2 = r * r
    high = (f32(1 / 24) + r * f32(1 / 120)) + r2 * (f32(1 / 720) + r * f32(1 / 5040))
    series = f32(1) + (r + r2 * ((f32(1 / 2) + r * f32(1 / 6)) + r2 * high))
    # Adding 2**23 leaves the biased exponent in the low bits, with no integer conversion.
    scale = _from_bits32(np.int32(bits32(k + f32(2**23 + 127)) << 23))
    return series * scale if x > f32(-80) else f32(0)


@inline
def exp64(x: float) -> float:
    """exp(x) to a relative 1e-15, for x clipped to ±600."""
    clipped = min(max(x, -600.0), 600.0)
    k = np.floor(clipped * (1 / _LN2) + 0.5)
    r = clipped - k * _LN2_HIGH - k * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600)
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    return series * _from_bits64(bits64(k + (2.0**52 + 1023)) << 52)


@inline
def _log_near32(x: np.float32, x_less_one: np.float32) -> np.float32:
    """log(x) = k log 2 + 2 atanh(t), where x = 2**k (1 + t) / (1 - t) and |t| < 0.18."""
    k = np.int32(np.int32(bits32(x) - 0x3F3504F3) >> 23)
    excess = _from_bits32(np.int32(bits32(x) - np.int32(k << 23))) - f32(1)
    excess = x_less_one if k == 0 else excess
    t = excess / (f32(2) + excess)
    u = t * t
    series = f32(2) + u * (f32(2 / 3) + u * (f32(2 / 5) + u * (f32(2 / 7) + u * f32(2 / 9))))
    return f32(k) * f32(_LN2) + t * series


@inline
def _log_near64(x: float, x_less_one: float) -> float:
    k = (bits64(x) - 0x3FE6A09E667F3BCD) >> 52
    excess = _from_bits64(bits64(x) - (k << 52)) - 1.0
    excess = x_less_one if k == 0 else excess
    t = excess / (2.0 + excess)
    u = t * t
    u2 = u * u
    low = (2 / 3 + u * (2 / 5)) + u2 * (2 / 7 + u * (2 / 9))
    high = (2 / 11 + u * (2 / 13)) + u2 * (2 / 15 + u * (2 / 17))
    return np.int32(k) * _LN2 + t * (2.0 + u * (low + u2 * u2 * high))


@inline
def log1p32(x: np.float32) -> np.float32:
    """log(1 + x) to a relative 3e-7, also near 0."""
    return _log_near32(f32(1) + x, x)


@inline
def log64(x: float) -> float:
    """log(x) to a relative 2e-15."""
    return _log_near64(x, x - 1.0)


@inline
def log1p64(x: float) -> float:
    """log(1 + x), accurate near 0."""
    return _log_near64(1.0 + x, x)
