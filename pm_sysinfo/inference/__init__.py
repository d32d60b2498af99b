"""Evidence, variational fits, and what those fits lose against MCMC."""

from pm_sysinfo.inference.comparison import Comparison, compare_inference
from pm_sysinfo.inference.correction import importance_sample
from pm_sysinfo.inference.energy import FreeEnergy, free_energy
from pm_sysinfo.inference.evidence import Evidence, log_evidence
from pm_sysinfo.inference.variational import Fit, fit

__all__ = [
    "Comparison",
    "Evidence",
    "Fit",
    "FreeEnergy",
    "compare_inference",
    "fit",
    "free_energy",
    "importance_sample",
    "log_evidence",
]
