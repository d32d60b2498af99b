"""One suite for every space."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.gradient import verify_grad
from scipy import stats
from scipy.special import logsumexp

from pm_sysinfo.core.op import apply
from pm_sysinfo.manifolds import Circle, Covariances, Grassmann, Rotations, Shapes, Sphere, Stiefel, as_space
from pm_sysinfo.manifolds.algebra import log_stiefel_volume
from pm_sysinfo.manifolds.charts import fit_chart
from pm_sysinfo.manifolds.kernels.matrices import exp_or_log, invert, qr

COMPACT = [
    Circle(),
    Sphere(2),
    Sphere(3),
    Sphere(6),
    Rotations(),
    Stiefel(4, 2),
    Stiefel(3, 3, -1),
    Grassmann(5, 2),
    Shapes(4),
]
every_space = pytest.mark.parametrize("space", [*COMPACT, Covariances(3)], ids=repr)
compact_spaces = pytest.mark.parametrize("space", COMPACT, ids=repr)


def points(space, count, seed=0):
    rng = np.random.default_rng(seed)
    if isinstance(space, Covariances):
        return stats.wishart(space.n + 3, np.eye(space.n)).rvs(count, rng)
    return space.uniform(rng, (count,))


def cloud(space, spread, count=500):
    rng = np.random.default_rng(1)
    return space.project(points(space, 1) + spread * rng.normal(size=(count, *space.shape)))


def uncompiled(inputs, outputs):
    return pytensor.function(inputs, outputs, mode="FAST_COMPILE")


@every_space
def test_geometry(space):
    a, b, c = points(space, 3 * 50).reshape(3, 50, *space.shape)
    other = space.another_representative(b, np.random.default_rng(0))
    assert_allclose(space.check(a, "a"), a, atol=1e-12)
    assert_allclose(space.distance(b, other), 0, atol=1e-7)
    assert_allclose(space.distance(a, b), space.distance(other, a), atol=1e-9)
    assert (space.distance(a, c) <= space.distance(a, b) + space.distance(b, c) + 1e-9).all()
    assert_allclose(space.distance(space.exp(a, space.log(a, b)), b), 0, atol=1e-7)
    for flip in space.flips:
        space.check(a * flip, "flipped")


@every_space
def test_the_mean_has_the_least_squared_distance(space):
    draws = cloud(space, 0.02 if isinstance(space, Stiefel) else 0.1)
    mean = space.mean(draws)
    nudged = space.project(mean + 1e-3 * np.random.default_rng(0).normal(size=(20, 1, *space.shape)))
    assert ((space.distance(nudged, draws) ** 2).mean(1) > (space.distance(mean, draws) ** 2).mean()).all()


def test_distances_match_geomstats_whose_manifolds_are_accepted():
    from geomstats.geometry import grassmannian, hypersphere, spd_matrices, special_orthogonal, stiefel
    from geomstats.geometry.pre_shape import PreShapeSpace

    covariances = spd_matrices.SPDMatrices(3, equip=False).equip_with_metric(spd_matrices.SPDLogEuclideanMetric)
    cases = [
        (hypersphere.Hypersphere(3), Sphere(4), lambda x: x, 1),
        (special_orthogonal.SpecialOrthogonal(3), Rotations(), lambda x: x, 1),
        (grassmannian.Grassmannian(5, 2), Grassmann(5, 2), lambda x: x @ x.mT, 2**-0.5),
        (covariances, Covariances(3), lambda x: x, 1),
    ]
    for theirs, ours, convert, unit in cases:
        a, b = cloud(ours, 0.3, 10).reshape(2, 5, *ours.shape)
        assert as_space(theirs) == ours
        assert_allclose(ours.distance(a, b), unit * theirs.metric.dist(convert(a), convert(b)), rtol=1e-7)
    assert as_space(stiefel.Stiefel(4, 2)) == Stiefel(4, 2) and as_space(PreShapeSpace(5, 2)) == Shapes(5)
    with pytest.raises(TypeError, match="neither a Space"):
        as_space(PreShapeSpace(5, 3))


def test_the_logarithm_of_a_half_turn():
    half_turn = np.array([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]])
    assert_allclose(np.abs(Rotations().log(np.eye(3), half_turn)), [0, 2.22144147, 2.22144147], atol=1e-8)
    assert Sphere(3).distance(np.eye(3)[0], -np.eye(3)[0]) == pytest.approx(np.pi)


def log_volume_element(space, x, jacobian):
    """Of a chart with this Jacobian, (*shape, dim), from the embedding's metric and the space's total volume."""
    columns, offset = np.moveaxis(jacobian, -1, 0), 0.0
    if isinstance(space, Covariances):
        columns = columns[:, *np.tril_indices(space.n)]
    elif isinstance(space, Grassmann):
        columns = columns - x @ x.T @ columns
        offset = log_stiefel_volume(space.p, space.p) - log_stiefel_volume(space.n, space.p)
    elif isinstance(space, Shapes):
        spin = x[:, ::-1] * [-1, 1]
        columns, offset = columns - (columns * spin).sum((1, 2), keepdims=True) * spin, np.log(2 * np.pi)
    elif isinstance(space, Rotations | Stiefel):
        n, p = space.shape
        offset = np.log(2) * ((n == p) - p * (p - 1) / 4) - log_stiefel_volume(n, p)
    flat = columns.reshape(len(columns), -1)
    return np.linalg.slogdet(flat @ flat.T)[1] / 2 + offset


@every_space
@pytest.mark.parametrize("spread", [0.01, 3.0])
def test_one_to_one_charts_invert_and_have_the_jacobian_of_autodiff(space, spread):
    chart = space.chart() if isinstance(space, Covariances) else fit_chart(space, cloud(space, spread))
    u, weights = pt.vector(shape=(space.dim,)), pt.tensor(shape=space.shape)
    x = chart.backward(u)
    function = uncompiled([u, weights], [x, chart.forward(x), chart.log_jac_det(u), pt.grad((x * weights).sum(), u)])
    basis = np.eye(int(np.prod(space.shape))).reshape(-1, *space.shape)
    for at in (np.zeros(space.dim), np.random.default_rng(0).normal(size=space.dim) / 2):
        point, back, log_jacobian, _ = function(at, basis[0])
        jacobian = np.reshape([function(at, weight)[3] for weight in basis], (*space.shape, space.dim))
        assert space.defect(point) < 1e-12
        assert_allclose(back, at, atol=1e-9)
        assert log_jacobian == pytest.approx(log_volume_element(space, point, jacobian), abs=1e-8)


@pytest.mark.parametrize("space", COMPACT[1:], ids=repr)
def test_default_charts_hold_the_spaces_whole_volume(space):
    """Importance sampling, from a proposal that shares nothing with the chart but its rough scale."""
    chart, rng = space.chart(), np.random.default_rng(0)
    x = pt.tensor(shape=(None, *space.shape))
    lifted = chart.forward(x)
    z = lifted.type()
    some = points(space, 5)
    assert_allclose(space.distance(uncompiled([x], chart.backward(lifted))(some), some), 0, atol=1e-7)
    shape = uncompiled([x], lifted)(some).shape[1:]
    draws = rng.normal(size=(1_000_000, *shape))
    log_weights = pytensor.function([z], chart.log_jac_det(z))(draws) - stats.norm.logpdf(draws).reshape(
        1_000_000, -1
    ).sum(1)
    error = np.exp(log_weights - space.log_volume).std() / 1_000_000**0.5
    assert abs(logsumexp(log_weights) - np.log(1_000_000) - space.log_volume) < 4 * error < 0.35


@pytest.mark.parametrize(
    "x", [np.eye(3), np.diag([2.0, 2, 5]), np.diag([1, 1 + 1e-9, 1.0005]), points(Covariances(3), 2)[0] / 4]
)
def test_matrix_adjoints_hold_at_the_identity_and_at_ties(x):
    rng = np.random.default_rng(0)
    for kernel, static, at in [(exp_or_log, (0,), x), (exp_or_log, (1,), x), (invert, (), x[::-1]), (qr, (), x[:, :2])]:
        for output in (0, 1):
            verify_grad(
                lambda x, k=kernel, s=static, o=output: apply(k, x, static=s)[o],
                [at],
                rng=rng,
                mode="FAST_COMPILE",
                abs_tol=1e-6,
                rel_tol=1e-6,
            )


@pytest.mark.parametrize(
    ("space", "bad"),
    [
        (Sphere(2), [3, 4]),
        (Sphere(3), [0, 0, 0]),
        (Sphere(3), [1, np.nan, 0]),
        (Rotations(), np.diag([1, 1, -1])),
        (Stiefel(3, 2), np.ones((3, 2))),
        (Stiefel(2, 2, 1), np.diag([1, -1])),
        (Grassmann(3, 2), np.zeros((3, 2))),
        (Shapes(3), np.full((3, 2), 7.0)),
        (Covariances(2), [[1, 2], [2, 1]]),
        (Covariances(2), [[1, 0], [0.5, 1]]),
    ],
)
def test_rounded_points_pass_and_others_are_named(space, bad):
    rows = points(space, 6).round(3)
    rows[2] = np.nan
    checked = space.check(rows, "y", gaps=True)
    assert np.isnan(checked[2]).all() and (space.defect(np.delete(checked, 2, 0)) < 1e-12).all()
    rows[[1, 4]] = bad
    with pytest.raises(ValueError, match=r"y must be .* rows \[1, 4\]"):
        space.check(rows, "y", gaps=True)
