"""Distributions on manifolds, by space."""
