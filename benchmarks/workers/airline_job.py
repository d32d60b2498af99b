"""A new process that fits, smooths and forecasts the airline model. Prints its CPU seconds and effective draws."""

import json
import sys
import time

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

program, values, seed = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
y = pd.Series(values, pd.date_range("1949-01", periods=len(values), freq="MS"), name="data")
SCALES = np.array([0.1, 0.01, 0.1, 0.1])

with pm.Model() as model:
    sigma = pm.HalfNormal("sigma", SCALES)
    if program == "ours":
        import pm_sysinfo as psi

        psi.StateSpace(
            "y", psi.Trend(sigma[0], sigma[1]) + psi.Seasonal(12, sigma[2]) + psi.Noise(sigma[3]), observed=y
        )
    else:
        from pymc_extras.statespace import structural

        trend, season = (
            structural.LevelTrend(name="trend"),
            structural.TimeSeasonality(12, name="season", use_time_varying=False),
        )
        system = (trend + season + structural.MeasurementError(name="noise")).build(verbose=False)
        model.add_coords(system.coords)
        # A wide fixed start, so that it too samples just four parameters.
        start = {"initial_trend": np.array([5.0, 0.0]), "params_season": np.zeros(11), "P0": 10 * np.eye(13)}
        sds = {"sigma_trend": sigma[:2], "sigma_season": sigma[2], "sigma_noise": sigma[3]}
        for name, value in (start | sds).items():
            pm.Deterministic(name, pm.math.as_tensor(value))
        system.build_statespace_graph(y.to_frame())
    idata = pm.sample(500, tune=400, chains=2, cores=1, nuts_sampler="nutpie", random_seed=seed, progressbar=False)
times = {"fit": time.process_time()}

if program == "ours":
    psi.smooth(idata, "y", model)
    times["smooth"] = time.process_time()
    last = psi.forecast(idata, "y", 24, model)["y"]
else:
    system.sample_conditional_posterior(idata, progressbar=False)
    times["smooth"] = time.process_time()
    last = system.forecast(idata, start=y.index[-1], periods=24, verbose=False, progressbar=False)["forecast_observed"]
times["forecast"] = time.process_time()

ess = float(az.ess(idata, var_names=["sigma"])["sigma"].min())
sampling = float(idata["posterior"].attrs["sampling_time"])
print(json.dumps(times | {"ess": ess, "sampling": sampling, "last": float(last.isel(time=-1).median())}))
