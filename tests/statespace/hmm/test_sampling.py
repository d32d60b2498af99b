import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pm_sysinfo as psi


def test_the_reference_posterior_of_posteriordb(reference_data):
    y = np.array(json.loads((reference_data / "posteriordb/hmm_example.json").read_text())["y"])
    table = pd.read_csv(reference_data / "posteriordb/reference_summaries.csv", index_col=[0, 1])
    reference = table.loc["hmm_example-hmm_example"].loc[["theta1[1]", "theta2[2]", "mu[1]", "mu[2]"]]
    with pm.Model():
        stay, mu = pm.Uniform("stay", shape=2), pm.Normal("mu", [3, 10], transform=pm.distributions.transforms.ordered)
        # The reference has no term for the first state, which is the same as a uniform one.
        transition = [[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]
        psi.HiddenMarkov("y", [0.5, 0.5], transition, pm.Normal.dist(mu), observed=y)
        idata = pm.sample(2000, chains=2, nuts_sampler="nutpie", random_seed=0, progressbar=False)
        predicted = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)["posterior_predictive"]["y"]
        loo = az.loo(psi.statespace.leave_one_out(idata, "y", draws=500, progressbar=False))
    ours = az.summary(idata, var_names=["stay", "mu"], round_to="none")
    error = np.hypot(ours["mcse_mean"].to_numpy(), reference["sd"].to_numpy() / 100)
    assert (abs(ours["mean"].to_numpy() - reference["mean"].to_numpy()) < 4 * error).all()
    assert predicted.shape == (2, 2000, 100) and abs(predicted.mean() - y.mean()) < 0.4
    # Running a plain filter without each observation in turn, at draws like the reference's, gives about 2.2.
    assert loo.n_data_points == 100 and abs(loo.p - 2.2) < 0.8
