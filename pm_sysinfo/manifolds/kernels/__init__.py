"""Numba kernels for manifolds: normalising constants and matrix maps, each with its adjoint."""
