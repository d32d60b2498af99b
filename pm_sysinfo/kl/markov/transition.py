"""A user's transition, traced once into what kernels and simulation need."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import collect_default_updates
from pytensor.compile import SharedVariable
from pytensor.graph import FunctionGraph, ancestors, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, current_shape
from pm_sysinfo.core.callback import Callback
from pm_sysinfo.core.law import Law, read_law
from pm_sysinfo.core.panels import MOVING, TRUNCATED
from pm_sysinfo.kl.markov.grid import LINEAR, LOG, LOGIT, WHOLE
from pm_sysinfo.kl.statistic import Statistic


class Transition:
    """The law of x given ``lags``, as a function of one flat vector of ``parameters``.

    ``axis`` is (kind, lower, upper), as the grid takes it. Of the two ``callbacks``, the first gives rows of the
    log density and the statistics at windows, and the second the gradient of a weighted sum of log densities.
    """

    def __init__(self, lags: list[Any], parameters: Any, step: Any, axis: Array, statistic: Statistic) -> None:
        self.lags, self.parameters, self.step, self.axis, self.statistic = lags, parameters, step, axis, statistic
        x = step.type("x")
        graph = FunctionGraph([x, *lags, parameters], [pm.logp(step, x, warn_rvs=False)], copy_inputs=False)
        # A scale that turns negative at a far lag rules out that lag, not the whole grid.
        dfs_rewriter(local_check_parameter_to_ninf_switch).rewrite(graph)

        def on_rows(count: int) -> tuple[Any, list[Any], Any]:
            packed = pt.dvector("packed")
            length = packed.shape[0] // count
            rows = [packed[k * length : (k + 1) * length] for k in range(count)]
            windows = {scalar: row.astype(scalar.dtype) for scalar, row in zip([x, *lags], rows, strict=False)}
            return packed, rows, vectorize_graph(graph.outputs[0], windows)

        packed, rows, density = on_rows(len(lags) + 1)
        statistics = graph_replace(statistic.outputs, dict(zip(statistic.inputs, rows, strict=True)), strict=False)
        table = Callback.of(packed, parameters, pt.stack([density, *statistics]))
        packed, rows, density = on_rows(len(lags) + 2)
        gradient = pt.grad((density * rows[-1]).sum(), parameters, disconnected_inputs="ignore")
        self.callbacks = table, Callback.of(packed, parameters, gradient[None])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampler"}

    def addresses(self, symbolic: bool) -> Tensor:
        return as_tensor([callback.address(symbolic) for callback in self.callbacks], "addresses")

    @cached_property
    def _sampler(self) -> tuple[Any, int]:
        """A compiled loop, and how many random generators it takes."""
        step = _by_inversion(self.step) if isinstance(self.step.owner.op, TruncatedNormalRV) else self.step
        updates, order = collect_default_updates([step], inputs=[*self.lags, self.parameters]), len(self.lags)

        def advance(*state: Any) -> list[Any]:
            previous = dict(zip([*self.lags, *updates], state, strict=True))
            new, *generators = graph_replace([step, *updates.values()], previous, strict=False)
            return [new.astype(state[0].dtype), *state[: order - 1], *generators]

        start, steps, generators = pt.dscalar(), pt.lscalar(), [generator.type() for generator in updates]
        state = [start.astype(self.lags[0].dtype)] * order + generators
        path = pytensor.scan(advance, outputs_info=state, n_steps=steps, return_updates=False)[0]
        inputs = [self.parameters, start, steps, *generators]
        return pytensor.function(inputs, path, on_unused_input="ignore"), len(generators)

    def path(self, rng: np.random.Generator, theta: Array, start: float, steps: int) -> Array:
        """``steps`` new values, after lags that are all ``start``."""
        function, count = self._sampler
        return function(theta, start, steps, *map(np.random.default_rng, rng.integers(2**62, size=count)))


def _by_inversion(truncated_normal: Any) -> Any:
    """PyMC draws this one with SciPy, which in a loop is a hundred times slower."""
    mu, sigma, *bounds = truncated_normal.owner.op.dist_params(truncated_normal.owner)
    sigma = pt.switch(bounds[0] > mu, -sigma, sigma)  # Work in the lower tail, which keeps its digits.
    first, second = (pt.erfc((mu - bound) / (sigma * np.sqrt(2))) for bound in bounds)
    draw = mu - sigma * np.sqrt(2) * pt.erfcinv(first + pm.Uniform.dist() * (second - first))
    return pt.switch(pt.isinf(draw), pt.clip(mu, *bounds), draw)


def read_transition(
    function: Callable[..., Any], order: int, statistic: Statistic, model: Any
) -> tuple[Transition, Any]:
    """The transition, and the vector of all that it takes from the ``model``."""
    failure: Exception | None = None
    for dtype in ("int64", "float64"):  # Whole lags can index a matrix of probabilities.
        lags = [pt.scalar(f"lag{k + 1}", dtype=dtype) for k in range(order)]
        try:
            step = function(*lags)
        except (TypeError, IndexError, ValueError) as error:
            failure = failure or error
            continue
        law, _ = read_law(step)
        if law.discrete == (dtype == "int64"):
            break
    else:
        raise ValueError(
            f"transition must take {order} PyTensor scalar(s) and give a .dist(): {failure}. "
            "To index an array by a lag, wrap it in pt.as_tensor."
        ) from failure
    if step.ndim:
        raise ValueError(f"transition must give one scalar distribution, but its shape is {current_shape(step)}.")

    parameters, replacements, start = pt.dvector("parameters"), {}, 0
    for variable in _taken_from(model, step, lags):
        shape: Any = current_shape(variable)
        if None in shape:
            raise ValueError(f"The shape of {variable}, which transition uses, must be known when the model is built.")
        part = parameters[start : start + prod(shape)].reshape(shape) if shape else parameters[start]
        replacements[variable], start = part.astype(variable.dtype), start + prod(shape)
    theta = pt.concatenate([np.zeros(0), *(pt.specify_shape(v, current_shape(v)).ravel() for v in replacements)])
    step = graph_replace(step, replacements) if replacements else step
    return Transition(lags, parameters, step, _axis(law), statistic), theta


def _taken_from(model: Any, step: Any, lags: list[Any]) -> list[Any]:
    """The largest parts of the graph that can change, but involve neither the lags nor the step's own draws."""
    named, own, taken = set(model.named_vars.values()), set(lags), []
    for node in toposort([step], blockers=named):
        if any(v in own or isinstance(v.type, RandomType) for v in node.inputs):
            own.update(node.outputs)
            for v in node.inputs:
                if v not in own and v not in taken and isinstance(v.type, pt.TensorType):
                    taken += [v] * any(isinstance(source, SharedVariable) for source in ancestors([v]))
    return taken


def _axis(law: Law) -> Array:
    lower, upper = law.support
    if law.atoms:
        raise ValueError("transition has point masses among its real values, which a grid cannot hold.")
    if any(flags & MOVING for _, flags in law.kinds):
        raise ValueError("The bounds of a continuous transition must be plain numbers, free of lags and variables.")
    # A density that is cut off is smooth in x. One that is positive by nature is smooth in log x.
    cut = any(
        flags & TRUNCATED or (family and type(family.op).__name__ in ("TruncatedNormalRV", "HalfNormalRV"))
        for family, flags in law.kinds
    )
    kind = LINEAR if cut or lower == -np.inf else LOG if upper == np.inf else LOGIT if lower == 0 else LINEAR
    return np.array([WHOLE if law.discrete else kind, lower, upper], dtype=float)
