"""The fastest of pymc-extras' filters that takes the problem."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc_extras.statespace.filters import ConvergentFilter, StandardFilter, UnivariateFilter

from benchmarks.workers.problem import Problem, best_seconds, problems, report
from benchmarks.workers.pymc_model import compile_model


def add_likelihood(kind: type, problem: Problem, t: Any, z: Any, q: Any, h: Any) -> None:
    p, m = problem.parameters[1].shape
    t, z = (pt.specify_shape(x, (..., rows, m)) for x, rows in ((t, m), (z, p)))
    varying = ("transition", "design") if problem.kind == "varying" else ()
    known = (
        np.nan_to_num(problem.y, nan=-9999.0),
        np.zeros(m),
        problem.initial_cov,
        np.zeros(m),
        np.zeros(p),
    )
    outputs = kind(time_varying_names=varying).build_graph(*map(pt.as_tensor, known), t, z, pt.eye(m), h, q)
    pm.Potential("y", outputs[-1].sum())


for problem in problems():
    kinds = [ConvergentFilter if problem.kind == "constant" else StandardFilter]
    if problem.y.shape[1] == 1:  # This one ignores correlations in the noise.
        kinds.append(UnivariateFilter)
    calls = [compile_model(problem, partial(add_likelihood, kind, problem)) for kind in kinds]
    report(*min((best_seconds(call), call()[0]) for call in calls))
