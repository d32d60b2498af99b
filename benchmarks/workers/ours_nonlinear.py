"""Timed through the function that PyMC's samplers call."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pm_sysinfo as psi
from benchmarks.workers.nonlinear_systems import cases, point
from benchmarks.workers.problem import best_seconds, report

for system, method, y in cases():
    with pm.Model() as model:
        theta, q, r = (pm.Flat(name, shape=x.shape) for name, x in zip("tqr", point(system), strict=True))
        functions = partial(system.transition, pt, theta), partial(system.observation, pt, theta)
        psi.NonlinearStateSpace("y", *functions, pt.exp(q), pt.exp(r), (system.start, 0.1), method=method, observed=y)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    call = partial(function._pytensor_function, np.concatenate(point(system)))
    report(best_seconds(call), call()[0])
