"""A new process up to its first NUTS draw of the Nile model. Prints the CPU seconds since it began."""

import json
import sys
import time

import numpy as np
import pymc as pm

program, flow = sys.argv[1], np.array(json.loads(sys.argv[2]))
with pm.Model() as model:
    if program == "ours":
        import pm_sysinfo as psi

        sigma = pm.HalfNormal("sigma", 200, shape=2)
        psi.StateSpace("flow", psi.Level(sigma[0]) + psi.Noise(sigma[1]), observed=flow)
    elif program == "pymc-extras":
        from pymc_extras.statespace import structural

        level = structural.LevelTrend(order=1, innovations_order=1, name="level")
        system = (level + structural.MeasurementError(name="noise")).build(verbose=False)
        model.add_coords(system.coords)
        pm.Deterministic("initial_level", pm.math.constant([1000.0]))
        pm.Deterministic("P0", pm.math.constant([[1e6]]))
        pm.HalfNormal("sigma_level", 200, shape=1)
        pm.HalfNormal("sigma_noise", 200)
        system.build_statespace_graph(flow[:, None])
    else:
        pm.Normal("x")
    pm.sample(1, tune=1, chains=1, nuts_sampler="nutpie", progressbar=False, compute_convergence_checks=False)
print(json.dumps({"seconds": time.process_time()}))
