"""The Lugannani–Rice formula, and where it can be trusted.

From the signed root w of the deviance and the standardised saddlepoint u,

    P(S* ≥ S) ≈ 1 − Φ(w) + φ(w) (1/u − 1/w).

`benchmarks/tail_thresholds.py` shows the errors on both sides of each limit.
"""

import math

from ..kernels import inline, log64

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Within both of these, the formula stays within a factor of 1.5 of resampling.
MOST_BEND = 0.15
MOST_KURTOSIS = 0.5
# Of −log p. A larger tail than 0.3 decides nothing, so only a gross error in it is mended.
_LARGE_TAIL, _SMALL_TAIL = 1.2, 1.9
_GROSSLY_ODD = 2.0  # Times the limits above: the formula may then call a small tail large.


@inline
def mills_ratio(w: float) -> float:
    """(1 − Φ(w)) / φ(w) for w ≥ 0, by a least-squares polynomial, to a relative 2e-9."""
    x = 4 / (4 + w)
    top = 0.252598424701 + x * (-0.294599119494 + x * (0.146459017182 - x * 0.0268199777322))
    middle = 0.161273219001 + x * (0.094667891361 + x * (0.115186019696 - x * 0.132772776565))
    low = 0.250000000448 + x * (0.249999847179 + x * (0.234383571193 + x * 0.202938020312))
    x4 = x * x * x * x
    return x * (low + x4 * (middle + x4 * top))


@inline
def lugannani_rice(w: float, correction: float) -> float:
    """The log tail, from w and 1/u − 1/w. It is not negative where the formula leaves (0, 1)."""
    factor = mills_ratio(w) + correction
    return log64(factor) - 0.5 * w * w - LOG_ROOT_TWO_PI if 0 < factor < math.inf else math.inf


@inline
def ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, 1 from `end` on, and linear between."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


@inline
def integral_weight(log_tail: float, bend: float, kurtosis: float, lumpiness: float) -> float:
    """The integral's weight in the answer. It is continuous, so that rounding cannot flip it.

    `bend` is log(u/w). It and the tilted `kurtosis` are both 0 for a normal distribution; the
    latter is summed without cancellation, which a distribution with two modes would pass.
    `lumpiness` is 1 for a sum of so few draws that it has visible atoms whatever its cumulants.
    """
    oddness = max(abs(bend) / MOST_BEND, kurtosis / MOST_KURTOSIS, lumpiness)
    small = ramp(-log_tail, _LARGE_TAIL, _SMALL_TAIL)
    return max(ramp(oddness, 0.5, 1.0) * small, ramp(oddness, _GROSSLY_ODD, 2 * _GROSSLY_ODD))
