"""The problem as a PyMC model, timed through the function that PyMC's samplers call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

from benchmarks.workers.problem import Problem


def compile_model(problem: Problem, add_likelihood: Callable[..., Any]) -> Callable[[], Any]:
    """``add_likelihood`` takes the transition, the observation matrix and the two covariances."""
    with pm.Model() as model:
        t, z, q, h = (pm.Flat(name, shape=x.shape) for name, x in zip("tzqh", problem.parameters, strict=True))
        if problem.kind == "varying":
            t, z = t + pm.Data("dt", problem.transition_drift), z + pm.Data("dz", problem.observation_drift)
        add_likelihood(t, z, q @ q.T, h @ h.T)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    compiled, point = function._pytensor_function, np.concatenate([x.ravel() for x in problem.parameters])
    return lambda: compiled(point)
