"""Linear Gaussian state-space models."""

from pm_sysinfo.statespace.components import Level, Noise
from pm_sysinfo.statespace.distribution import StateSpace
from pm_sysinfo.statespace.smoother import Smoothing, kalman_smoother
from pm_sysinfo.statespace.system import LinearSystem

__all__ = ["Level", "LinearSystem", "Noise", "Smoothing", "StateSpace", "kalman_smoother"]
