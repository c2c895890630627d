"""Arrow's AVX-512 code for unpacking bits is slower than its AVX2 code, by a sixth of the time of decoding Parquet."""

import os

import pyarrow as pa

from logitmill.kernels.simd import HAS_AVX512

_VARIABLE = "ARROW_USER_SIMD_LEVEL"


def prefer_avx2() -> None:
    """Arrow reads the variable once, at the first use of its processor's features, so it need not stay set."""
    if HAS_AVX512 and _VARIABLE not in os.environ:
        os.environ[_VARIABLE] = "AVX2"
        pa.runtime_info()
        del os.environ[_VARIABLE]
