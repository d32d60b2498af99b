"""The exact likelihood of reported quantiles, extremes and histograms.

With U = F(X), the order statistics at a few ranks have the density n! Π (U' − U)^m / m!, where m counts the
points between neighbours. A report confines each to a region, and the likelihood is the integral over those:
a chain of one-dimensional quadratures. `plan` lays the chain out once, and `log_likelihood` integrates it.
"""

from pm_sysinfo.kl.order.likelihood import log_likelihood
from pm_sysinfo.kl.order.report import Plan, plan
from pm_sysinfo.kl.order.values import Tied

__all__ = ["Plan", "Tied", "log_likelihood", "plan"]
