import cloudpickle
import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import stats

import pm_sysinfo as psi
from pm_sysinfo.core.roles import roles
from tests.inference.conjugate import as_idata, kl
from tests.inference.known import QUIET, sample

Y = np.array([1.0, 2.5, 0.5, 4.0])


def squared_loss(as_data=False):
    """With beta = 0.5 the posterior of mu is N(4/3, 1/3)."""
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("other")
        psi.GibbsLoss("loss", (pm.Data("y", Y) - mu) ** 2 / 2, pm.Data("beta", 0.5) if as_data else 0.5)
    return model


@pytest.mark.parametrize("as_data", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        lambda model: pm.do(model, {"other": 1.0}),
        lambda model: pm.observe(model, {"other": 1.0}),
        freeze_dims_and_data,
        lambda model: cloudpickle.loads(cloudpickle.dumps(model)),
    ],
)
def test_the_loss_keeps_its_role_and_value_in_clones(change, as_data):
    model = change(squared_loss(as_data))
    assert roles(model)[model["loss"]].kind == "loss"
    term = model.compile_logp([model["loss"]], mode="FAST_COMPILE")(model.initial_point() | {"mu": 1.0})
    assert term == pytest.approx(-0.5 * ((Y - 1) ** 2).sum() / 2)


def test_nutpie_samples_it_and_reports_file_it_as_data():
    model = squared_loss(as_data=True)
    gain = psi.information_gain(sample(model, nuts_sampler="nutpie"), model, var_names="mu", **QUIET)
    assert abs(gain.value - kl(np.array([4 / 3]), np.eye(1) / 3, 0, np.eye(1))) < 4 * gain.se < 0.3
    assert abs(gain.residual - (((Y - 4 / 3) ** 2).sum() + 4 / 3) / 4) < 4 * gain.residual_se
    assert "'loss' counts as data" in str(gain)
    assert "not a probability" in gain.caveats[0]


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("as_data", [False, True])
def test_jax_differentiates_it(as_data):
    jax = pytest.importorskip("jax")
    from pymc.sampling.jax import get_jaxified_logp

    value, (slope, _) = jax.value_and_grad(get_jaxified_logp(squared_loss(as_data)))([1.0, 0.0])
    assert value == pytest.approx(stats.norm.logpdf([1, 0]).sum() - ((Y - 1) ** 2).sum() / 4)
    assert slope == pytest.approx(-1 + (Y - 1).sum() / 2)


def test_named_axes_are_summed():
    import pymc.dims as pmd

    with pm.Model(coords={"group": range(2)}) as model:
        psi.GibbsLoss("loss", pmd.Normal("x", dims="group") ** 2, beta=3)
    assert model.compile_logp([model["loss"]], mode="FAST_COMPILE")({"x": np.array([1.0, 2])}) == -15


def test_bad_arguments_are_refused_by_name():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        for beta, why in [(-1, "negative"), (np.nan, "finite"), (mu**2, "not random"), ([1, 2], "one number")]:
            with pytest.raises(ValueError, match=f"The beta of 'loss' must.*{why}"):
                psi.GibbsLoss("loss", mu**2, beta)
        with pytest.raises(ValueError, match="energy of 'loss' must be an expression"):
            psi.GibbsLoss("loss", 3.0)
    assert not model.potentials


def test_a_beta_that_is_made_negative_later_is_refused():
    model = squared_loss(as_data=True)
    pm.set_data({"beta": -0.1}, model)
    with pytest.raises(ValueError, match="beta of 'loss' must not be negative"):
        psi.log_evidence(as_idata(mu=np.zeros((1, 50))), model)
    with pytest.raises(ValueError, match="beta of 'loss' >= 0"):
        model.compile_logp(mode="FAST_COMPILE")(model.initial_point())
