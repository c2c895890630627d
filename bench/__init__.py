"""logitmill beside its peers. `python -m bench --help` says how to run it; it needs Linux."""

import os

from llvmlite.binding import get_host_cpu_features

# logitmill has Arrow use its quicker AVX2 code, so the peers get that too.
if get_host_cpu_features().get("avx512f"):
    os.environ.setdefault("ARROW_USER_SIMD_LEVEL", "AVX2")
