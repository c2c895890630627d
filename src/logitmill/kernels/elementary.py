"""exp and log1p on vectors, to float64 accuracy. libm's versions take one value at a time."""

import math

from logitmill.kernels.compiling import inlined
from logitmill.kernels.simd import Vector, biased_exponent, fma, if_less, low_bits_to_exponent

_LN2 = math.log(2)
_LN2_HIGH = 0.693145751953125  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = 1.4286068203094173e-06
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer, and leaves that in the lowest bits.
_UNDERFLOW = -709.0  # Here k is -1023, for which the power of two comes out as 0.
_SQRT2 = math.sqrt(2)


@inlined
def exp_nonpositive(x: Vector) -> Vector:
    """exp(x) for x <= 0, as 2^k * exp(r) with |r| <= ln(2) / 2 and a Taylor series in r."""
    x = if_less(x, _UNDERFLOW, _UNDERFLOW, x)
    rounded = fma(x, 1 / _LN2, _ROUNDER + 1023)
    k = rounded - (_ROUNDER + 1023)
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    r2 = r * r  # Terms go in pairs, which halves the chain of dependent operations.
    series = fma(fma(r2, 1 / 479001600, fma(r, 1 / 39916800, 1 / 3628800)), r2, fma(r, 1 / 362880, 1 / 40320))
    series = fma(fma(series, r2, fma(r, 1 / 5040, 1 / 720)), r2, fma(r, 1 / 120, 1 / 24))
    series = fma(fma(series, r2, fma(r, 1 / 6, 1 / 2)), r2, r) + 1.0
    return series * low_bits_to_exponent(rounded)


@inlined
def log1p_nonnegative(u: Vector) -> Vector:
    """log(1 + u) for u >= 0, as k ln(2) + 2 atanh(s) with s = (1 + u - 2^k) / (1 + u + 2^k)."""
    exponent = biased_exponent(fma(u, _SQRT2, _SQRT2))
    power = low_bits_to_exponent(exponent + _ROUNDER)
    s = (u + (1.0 - power)) / (u + (1.0 + power))  # With k = 0, a tiny u never meets the 1.
    z = s * s
    z2 = z * z
    low = fma(fma(z, 2 / 9, 2 / 7), z2, fma(z, 2 / 5, 2 / 3))
    high = fma(fma(z2, 2 / 19, fma(z, 2 / 17, 2 / 15)), z2, fma(z, 2 / 13, 2 / 11))
    return fma(exponent - 1023.0, _LN2, fma(fma(high, z2 * z2, low) * z, s, s + s))
