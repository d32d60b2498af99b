import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pm_sysinfo as psi

X = np.linspace(0.5, 2, 12)


@pytest.fixture(autouse=True)
def _uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def identifiability(*arguments, **options):
    return psi.fisher.identifiability(*arguments, random_seed=0, **options)


def regression(mean, *names, n=12):
    with pm.Model() as model:
        pm.Normal("y", mean(*map(pm.HalfFlat, names)), 1, observed=np.zeros(n))
    return model


def test_the_dummy_variable_trap():
    with pm.Model(coords={"group": ["x", "y", "z"]}):
        spread, level, slope = pm.HalfNormal("spread"), pm.Flat("level"), pm.Flat("slope")
        effect = pm.Normal("effect", 0, spread, dims="group")
        pm.Bernoulli("y", logit_p=level + effect[np.arange(12) % 3] + slope * X, observed=np.zeros(12))
        report = identifiability()
    assert (report.rank, report.size, report.everywhere, report.identified) == (4, 5, True, False)
    assert str(report) == (
        "Rank 4 of 5: not identified, at any point tried.\n"
        "Seen only as:\n  level + effect[x]\n  level + effect[y]\n  level + effect[z]\n"
        "Blind to a step of:\n  level +1, effect[x] −1, effect[y] −1, effect[z] −1\n"
        "Not examined, being discrete or in no likelihood:\n  spread"
    )


def test_effects_that_sum_to_zero_escape_the_trap():
    with pm.Model():
        pm.Normal("y", pm.Flat("level") + pm.ZeroSumNormal("effect", shape=3), 1, observed=np.zeros(3))
        assert identifiability().identified


@pytest.mark.parametrize(
    ("mean", "seen"),
    [
        (lambda a, b, c: (a + b) * X + c, ["a + b"]),
        (lambda a, b, c: (a - 2e-15 * b) * X + c, ["a − 2e-15·b"]),
        (lambda a, b, c: a * b * X + c, ["a·b"]),
        (lambda a, b, c: pt.sin(a * c**2 / b * X), ["a/b·c^2"]),
        (lambda a, b, c: a * pt.exp(b + c * X), ["log(a) + b"]),
        (lambda a, b, c: a * b * X + b * c, ["a·b", "b·c"]),
    ],
)
def test_what_is_seen_gets_a_formula(mean, seen):
    model = regression(mean, "a", "b", "c")
    report = identifiability(model=model)
    assert report.everywhere
    assert report.seen == seen or (len(seen) == 2 and set(report.seen) < {*seen, "a/c"})
    point = np.array([report.point[name] for name in "abc"])
    for step in report.blind.to_numpy():
        step = 1e-6 * step / abs(step / point).max()
        np.testing.assert_allclose(*(pt.as_tensor(mean(*x)).eval() for x in (point, point + step)), atol=1e-9)


def test_a_variable_that_cancels_is_not_seen_through_rounding():
    report = identifiability(model=regression(lambda a, b: (a * b * X + b) / (b * (1 + X)), "a", "b"))
    assert report.rank == 1
    assert "Not seen at all:\n  b" in str(report)


@pytest.mark.parametrize("units", [1e-9, 1.0, 1e12])
@pytest.mark.parametrize(("doses", "rank"), [([0, 10], 2), ([0, 10, 40], 3)])
def test_an_emax_curve_needs_three_doses(doses, rank, units):
    dose = units * np.repeat(doses, 4)
    model = regression(lambda e0, emax, ed50: e0 + emax * dose / (ed50 + dose), "e0", "emax", "ed50", n=len(dose))
    assert identifiability(model=model).rank == rank
    report = identifiability(model=model, at={"e0": 1, "emax": 3, "ed50": 5 * units})
    assert (report.rank, report.generic_rank) == (rank, rank)
    assert report.seen == [f"a function of emax, ed50, here like emax − {0.2 / units:.4g}·ed50"] * (rank == 2)


def test_blindness_at_one_point_only():
    model = regression(lambda size, rate: size * pt.exp(-rate * X), "size", "rate")
    report = identifiability(model=model, at={"size": 0, "rate": 1})
    assert (report.rank, report.generic_rank, report.everywhere) == (1, 2, False)
    assert "at this point, though the rank is 2 elsewhere.\nNot seen at all:\n  rate" in str(report)


def test_a_mixture_is_blind_where_its_components_meet():
    with pm.Model():
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), pm.Flat("mu", shape=2), sigma=1, observed=X)
        report = identifiability(at={"w": [0.2, 0.8], "mu": [1.3, 1.3]})
    assert (report.rank, report.generic_rank, report.seen) == (1, 3, ["here like mu[0] + 4·mu[1]"])


@pytest.mark.parametrize(("trials", "rank"), [(2, 2), (3, 3)])
def test_two_coins_need_three_tosses(trials, rank):
    with pm.Model():
        coins = pm.Binomial.dist(trials, pm.Uniform("p", shape=2))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), coins, observed=[0, 1])
        assert identifiability().rank == rank


def test_a_softmax_sees_only_differences():
    with pm.Model():
        pm.Categorical("y", logit_p=pm.Flat("z", shape=3), observed=[0, 1])
        for at in None, {"z": [0, 36, -20]}:
            report = identifiability(at=at)
            assert report.generic_rank == 2
            assert report.blind.to_numpy() == pytest.approx(np.ones((1, 3)))


def test_bad_scales_are_not_blindness():
    report = identifiability(model=regression(lambda a, b, c: 1e-150 * a + 1e150 * b * X + c * np.sin(9 * X), *"abc"))
    assert str(report) == "Rank 3 of 3: locally identified."
    assert identifiability(model=regression(lambda a, b: a * pt.exp(-b * 1e7 * X), "a", "b")).identified
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("b") * 1e6 * X, observed=np.zeros(12))
        assert identifiability(at={"a": 0, "b": 1}).identified


def test_collinearity_is_weak_and_not_blind():
    years = np.arange(2000.0, 2012)
    report = identifiability(model=regression(lambda a, b: a + b * years, "a", "b"))
    cosine = years.mean() / np.sqrt(np.mean(years**2))
    assert report.weak.to_dict() == {"a +1, b −0.0004986": pytest.approx((1 - cosine) ** -0.5)}
    cubic = regression(lambda a, b, c, d: a + b * years + c * years**2 + d * years**3, *"abcd")
    assert identifiability(model=cubic).identified


def test_a_direction_on_a_sphere():
    with pm.Model():
        pm.Normal("y", psi.UniformSphere("u", 3)[2], 1, observed=X)
        report = identifiability()
    assert (report.rank, report.size) == (1, 2)


def test_bad_input():
    with pm.Model(), pytest.raises(ValueError, match="Define the observed variables first"):
        identifiability()
    with regression(lambda a, b: a * b * X, "a", "b"):
        with pytest.raises(ValueError, match="needs a value for it"):
            identifiability(at={"a": 1})
        with pytest.raises(ValueError, match="not finite"):
            identifiability(at={"a": 1, "b": np.nan})
