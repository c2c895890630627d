"""Numba loops on plain arrays. Kernels trust their arguments and allocate nothing."""
