import cloudpickle
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.sampling.jax import get_jaxified_graph
from pytensor.gradient import NullTypeGradError, verify_grad
from pytensor.graph import vectorize_graph

from pm_sysinfo.core.op import KernelOp, apply
from tests.core.kernels import product, sine, weighted_power

MODES = ["NUMBA", "FAST_COMPILE", "JAX"]
rng = np.random.default_rng(0)
X, SCALE, WEIGHT = rng.normal(size=(4, 1, 3)), rng.normal(size=2), rng.normal(size=3)


def cubes(x, scale, weight=WEIGHT):
    return apply(weighted_power, x, scale, weight, static=(3,))[0]


def kernel_ops(graph):
    ops = (getattr(node.op, "core_op", node.op) for node in graph.apply_nodes)
    found = [op for op in ops if isinstance(op, KernelOp)]
    inner = (node.op.fgraph for node in graph.apply_nodes if hasattr(node.op, "fgraph"))
    return found or [op for graph in inner for op in kernel_ops(graph)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("batched", [False, True])
def test_scalar_form_matches_a_plain_graph(mode, batched):
    values = (X, SCALE) if batched else (X[0, 0], SCALE[0])
    x, scale = (pt.tensor(shape=value.shape) for value in values)
    outputs = []
    for value in (cubes(x, scale), scale * (WEIGHT * x**3).sum(-1)):
        outputs += [value, *pt.grad(pt.sin(value).sum(), [x, scale])]
    results = pytensor.function([x, scale], outputs, mode=mode)(*values)
    for ours, plain in zip(results[:3], results[3:], strict=True):
        assert_allclose(ours, plain, rtol=1e-12)


def test_numbers_are_evaluated_at_once_and_broadcast():
    assert_allclose(cubes(X, SCALE), SCALE * (WEIGHT * X**3).sum(-1))
    assert cubes(np.empty((0, 3)), 1.0).shape == (0,)


@pytest.mark.parametrize("shape", [(3,), (4, 3)])
def test_one_pass_computes_only_the_gradients_that_are_read(shape):
    x, scale = pt.tensor(shape=shape), pt.scalar()
    value = cubes(x, scale).sum()
    for outputs, wanted in [([value], ()), ([cubes(x, scale), pt.grad(value, scale)], (1,))]:
        function = pytensor.function([x, scale], outputs)
        assert [op.wanted for op in kernel_ops(function.maker.fgraph)] == [wanted]


def test_any_dtype_and_memory_order():
    x, scale = pt.matrix(dtype="float32"), pt.lscalar()
    numbers = np.arange(12, dtype="float32").reshape(3, 4)
    function = pytensor.function([x, scale], [cubes(x.T, scale), cubes(x[::-1, 1], scale)])
    columns, reversed_column = function(numbers, 2)
    assert_allclose(columns, 2 * WEIGHT @ numbers**3)
    assert_allclose(reversed_column, 2 * WEIGHT @ numbers[::-1, 1] ** 3)


def test_vectorize_graph_adds_batch_axes():
    x = pt.vector()
    batched = vectorize_graph(pt.grad(cubes(x, 2.0), x), {x: pt.as_tensor(X)})
    assert_allclose(batched.eval(), 6 * WEIGHT * X**2)


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_mismatched_lengths_are_refused(mode):
    with pytest.raises(ValueError, match="do not fit"):
        cubes(pt.vector(shape=(4,)), 1.0)
    x = pt.vector()
    with pytest.raises(ValueError, match="do not fit"):
        pytensor.function([x], cubes(x, 1.0), mode=mode)(np.ones(4))


@pytest.mark.parametrize("output", [0, 1])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_array_form_pullback(output, batch):
    point = [rng.normal(size=(*batch, 2, 3)), rng.normal(size=3)]
    verify_grad(lambda matrix, x: apply(product, matrix, x)[output], point, rng=rng)


def test_missing_derivatives_raise_rather_than_vanish():
    x, weight = pt.vector(), pt.vector()
    for value in (
        cubes(x, 1.0),
        apply(product, np.eye(3), x**2)[1],
        cubes(x[None] * np.ones((2, 1)), 1.0).sum(),
    ):
        with pytest.raises(NullTypeGradError, match="finite differences"):
            pt.grad(pt.grad(value**2, x).sum(), x)
    with pytest.raises(NullTypeGradError):
        pt.grad(cubes(x, 1.0, weight), weight)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_named_derivatives_give_three_orders(shape):
    x, at = pt.tensor(shape=shape), rng.normal(size=shape)
    orders = [apply(sine, 2 * x)[0]]
    for _ in range(3):
        orders.append(pt.grad(orders[-1].sum(), x))
    expected = [np.sin(2 * at), 2 * np.cos(2 * at), -4 * np.sin(2 * at), -8 * np.cos(2 * at)]
    assert_allclose(pytensor.function([x], orders)(at), expected)
    with pytest.raises(NullTypeGradError):
        pt.grad(orders[-1].sum(), x)


def test_jax_differentiates_through_every_form():
    import jax

    x, matrix = pt.matrix(shape=(2, 3)), rng.normal(size=(3, 3))
    y, total = apply(product, matrix, x)
    cost = cubes(y, total).sum() + pt.grad(apply(sine, x)[0].sum(), x).prod()
    at = rng.normal(size=(2, 3))
    function = get_jaxified_graph([x], [cost])
    assert_allclose(jax.grad(lambda x: function(x)[0])(at), pt.grad(cost, x).eval({x: at}))


def test_graphs_survive_pickling():
    x = pt.vector()
    function = cloudpickle.loads(cloudpickle.dumps(pytensor.function([x], pt.grad(cubes(x, 1.0), x))))
    assert_allclose(function(np.ones(3)), 3 * WEIGHT)
    assert kernel_ops(function.maker.fgraph)[0].kernel is weighted_power
