"""The tails of sums that are close to gamma variables, one in each lane."""

import math

from ..kernels import inline, where
from ..kernels.lanes import Lanes

BODY = 2.0  # Within so many standard deviations, a gamma fits a sum to a few percent,
_MILD_SKEW = 1.5  # unless it is more skewed than this. Then only its middle is known, roughly,
_FITTED_SKEW = 2.2  # from a gamma of at most this skewness, beyond which the cube root fails,
_MOST_SKEW = 8.0  # and only up to this one.


@inline
def _normal_score(z: Lanes, skew: Lanes) -> Lanes:
    """That of a gamma variable with this `skew`, by Wilson and Hilferty's cube root."""
    cube = max(1 + 0.5 * skew * z, 1e-6)
    root = math.sqrt(math.sqrt(cube * math.sqrt(cube)))
    root *= (root * root * root + 2 * cube) / (2 * root * root * root + cube)  # Halley's step.
    return 3 * z / (1 + root + root * root) + skew * (1 / 6)


@inline
def _normal_tail(z: Lanes) -> Lanes:
    """1 − Φ(z) for z ≥ 0, to 2e-7: Abramowitz and Stegun's 26.2.19."""
    high = 3.80036e-5 + z * (4.88906e-5 + z * 5.383e-6)
    root = 1 / (1 + z * (0.049867347 + z * (0.0211410061 + z * (0.0032776263 + z * high))))
    for _ in range(4):
        root *= root
    return 0.5 * root


@inline
def gamma_tails(z: Lanes, skew: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The chance to lie below `z`, the smaller tail if it is doubtful, and a normal sum's."""
    is_odd = (abs(skew) > _MILD_SKEW) * max(max(abs(z), 0 - skew * z) > 1, abs(skew) > _MOST_SKEW)
    skewed = _normal_score(z, min(max(skew, -_FITTED_SKEW), _FITTED_SKEW))
    tail, plain = _normal_tail(min(abs(skewed), 8)), _normal_tail(min(abs(z), 8))
    doubt = max(tail, plain) * max(is_odd, max(abs(z), abs(skewed)) > BODY)
    return where(skewed > 0, 1 - tail, tail), doubt, plain
