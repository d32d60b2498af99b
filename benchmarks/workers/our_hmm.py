"""The hidden Markov problem as a PyMC model, timed through the function that PyMC's samplers call."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pm_sysinfo as psi
from benchmarks.workers.problem import best_seconds
from benchmarks.workers.regimes import problems, report

for parameters, allowed, y in problems():
    with pm.Model() as model:
        initial, logits, means, log_sds = (pm.Flat(f"x{k}", shape=x.shape) for k, x in enumerate(parameters))
        weights, emission = pt.exp(logits) * allowed, pm.Normal.dist(means, pt.exp(log_sds))
        transition = weights / weights.sum(-1, keepdims=True)
        psi.HiddenMarkov("y", pt.special.softmax(initial, axis=-1), transition, emission, observed=y)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    call = partial(function._pytensor_function, np.concatenate([x.ravel() for x in parameters]))
    report(best_seconds(call), *call())
