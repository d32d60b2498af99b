"""Nonlinear state-space models: extended, unscented and grid filters."""
