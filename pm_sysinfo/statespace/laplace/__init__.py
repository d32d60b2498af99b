"""Counts and volatility as observations of a linear system, by Laplace's approximation."""
