import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pm_sysinfo as psi
from pm_sysinfo.statespace.reweighting import judge


def judged(error, noise, draws=4000):
    """Draws of N(0, 1) whose true log likelihood is ``error`` of them more, estimated without bias."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, draws // 2))
    ratios = error(x).reshape(-1, 1, 1) + rng.normal(-(noise**2) / 2, noise, (draws, 1, 2))
    return judge(xr.Dataset({"x": (("chain", "draw"), x)}), ratios, 100, rng)


def test_a_shift_is_measured_and_corrected():
    check = judged(lambda x: 0.5 * x + 3, 0.4)
    assert check.verdict.startswith("Reweight") and check.pareto_k < 0.5
    assert (check.error, check.noise) == pytest.approx((0.5, 0.4 / np.sqrt(2)), abs=0.04)
    assert abs(check.evidence_correction - 3.125) < 4 * check.evidence_se < 0.05
    assert check.idata["posterior"]["x"].mean() == pytest.approx(0.5, abs=0.1)
    assert check.effective_size == pytest.approx(4000 / np.exp(0.25) / ((1 + np.exp(0.16)) / 2), rel=0.05)
    assert "Add 3.1" in str(check)


@pytest.mark.parametrize(
    ("error", "noise", "draws", "verdict"),
    [
        (np.zeros_like, 0.0, 4000, "Good"),
        (np.zeros_like, 0.5, 4000, "Good"),
        (lambda x: 1e-6 * np.exp(3 * x), 0.0, 4000, "Good"),
        (np.zeros_like, 3.0, 4000, "Too noisy"),
        (lambda x: 0.6 * x**2, 0.1, 4000, "Poor"),
        (lambda x: 4 * x, 2.0, 4000, "Poor"),
        (lambda x: np.full(x.shape, -np.inf), 0.1, 4000, "Too noisy"),
        (np.zeros_like, 0.1, 20, "Too few draws"),
    ],
)
def test_noise_is_not_blamed_on_the_approximation(error, noise, draws, verdict):
    check = judged(error, noise, draws)
    assert check.verdict.startswith(verdict)
    assert (check.idata is None) == np.isnan(check.evidence_se) == (verdict != "Good")


def test_refusals():
    with pm.Model():
        psi.StateSpace("exact", psi.Level(1), observed=[1.0, 2.0])
        psi.NonGaussianStateSpace("y", psi.Level(pm.Normal("sigma")), "poisson", observed=[1, 2])
        with pytest.raises(TypeError, match="'exact' is exact"):
            psi.statespace.particle_check({}, "exact")
        with pytest.raises(ValueError, match="particles must be"):
            psi.statespace.particle_check({}, "y", particles=10**9)
        with pytest.raises(ValueError, match="no density"):
            psi.statespace.particle_check({"sigma": -1.0}, "y")


def test_one_point_gives_the_likelihood_there():
    with pm.Model():
        psi.NonGaussianStateSpace("y", psi.Level(1), "poisson", observed=[4])
        check = psi.statespace.particle_check({}, "y", particles=1000, random_seed=0)
    # Over a flat log rate the integral is Γ(4)/4!, and Laplace's approximation to that is Stirling's.
    assert check.evidence_correction == pytest.approx(np.log(24 / (np.sqrt(8 * np.pi) * (4 / np.e) ** 4)), abs=0.01)
