"""The user's transition and observation: traced, freed of the model's variables, and compiled."""

from collections.abc import Callable
from functools import cached_property
from math import log, pi, prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.graph import Constant, ancestors, graph_replace, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pm_sysinfo.core.arrays import UNCOMPILED, Array, Tensor, as_tensor, current_shape, is_symbolic
from pm_sysinfo.core.rows import WIDEST
from pm_sysinfo.statespace.nonlinear.machine import BACK, DENSITY, LINEAR, MOVE, SEE, Code, Stores, assemble
from pm_sysinfo.statespace.nonlinear.scalars import Scalar, call, cholesky, entries, solve, switch
from pm_sysinfo.statespace.nonlinear.unrolling import pull_back, unroll


def _is_draw(variable: Any) -> bool:
    """Whether it comes straight from a ``.dist()``. A model's own random variables have names."""
    op = variable.owner and variable.owner.op
    random = isinstance(op, RNGConsumerOp | pm.SymbolicRandomVariable)
    return random and all(output.name is None for output in variable.owner.outputs)


def _outside(outputs: list[Any], arguments: list[Any]) -> list[Any]:
    """The largest parts of the graph that change with the model's variables, but not with ``arguments``."""
    sources = [v for v in ancestors(outputs) if v.name and v.owner and v not in arguments and _is_random(v)]
    inside, changing, nodes = set(arguments), set(sources), list(toposort(outputs, blockers=sources))
    for variable in ancestors(outputs, blockers=sources):
        if variable.owner is None and not isinstance(variable, Constant) and hasattr(variable, "dtype"):
            changing.add(variable)
    for node in nodes:
        if isinstance(node.op, Shape | Shape_i):
            continue  # Lengths are fixed when the model is built.
        if not inside.isdisjoint(node.inputs) or _is_draw(node.outputs[0]):
            inside.update(node.outputs)
        elif not changing.isdisjoint(node.inputs):
            changing.update(node.outputs)
    parts = {v for v in changing - inside if isinstance(v.type, pt.TensorType)}
    return [v for v in ancestors(outputs, blockers=parts) if v in parts]


def _is_random(variable: Any) -> bool:
    return isinstance(variable.owner.op, RNGConsumerOp | pm.SymbolicRandomVariable)


def trace(
    transition: Callable[..., Any], observation: Callable[..., Any], states: Any, inputs: int | None, own: int | None
) -> tuple["Functions", Tensor]:
    """The functions of a state, an input and one flat vector theta, and the part of theta that they closed over.

    ``inputs`` and ``own`` are the lengths of the further arguments, if there are any. The last ends theta.
    """
    x, u = pt.dvector("x", shape=(states,)), pt.dvector("u", shape=(inputs or 0,))
    others = [] if own is None else [pt.dvector("per_unit", shape=(own,))]
    outputs = []
    for name, function in ("transition", transition), ("observation", observation):
        if not callable(function):
            raise TypeError(f"{name} must be a function of the state, not {type(function).__name__}.")
        result = function(x, *[u] * (inputs is not None), *others)
        drawn = name == "observation" and is_symbolic(result) and _is_draw(result)
        outputs.append(result if drawn else pt.as_tensor(as_tensor(result, f"The result of {name}")))
    parts = _outside(outputs, [x, u, *others])
    leaves = []
    for part in parts:
        if None in (shape := current_shape(part)):
            raise ValueError(f"The shape of {part}, which the functions use, must be known when the model is built.")
        leaves.append(pt.tensor(dtype=part.dtype, shape=shape))
    outputs = graph_replace(outputs, dict(zip(parts, leaves, strict=True)), strict=False)
    for name, output in zip(("transition", "observation"), outputs, strict=True):
        if not (name == "observation" and _is_draw(output)) and any(map(_is_draw, ancestors([output]))):
            raise ValueError(f"{name} computes with a .dist(). Only observation may have one, as its whole result.")
    # A `pm.Data` that changed its shape would shift everything after it.
    flat = [
        pt.specify_shape(p, leaf.type.shape).ravel().astype("float64") for p, leaf in zip(parts, leaves, strict=True)
    ]
    theta = pt.concatenate(flat) if len(flat) > 1 else flat[0] if flat else np.zeros(0)
    return Functions(x, u, leaves + others, *outputs), theta


class Functions:
    """Graphs in the state ``x``, the input ``u`` and the ``leaves``, which theta holds end to end."""

    def __init__(self, x: Any, u: Any, leaves: list[Any], transition: Any, observation: Any) -> None:
        self.x, self.u, self.leaves, self.transition, self.observation = x, u, leaves, transition, observation
        self.is_gaussian = not _is_draw(observation)
        self.size = sum(prod(leaf.type.shape) for leaf in leaves)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampler"}

    def _unflatten(self, theta: Array) -> list[Array]:
        ends = np.cumsum([prod(leaf.type.shape) for leaf in self.leaves], dtype=int)
        parts = zip(np.split(theta, ends, axis=-1), self.leaves, strict=False)
        return [part.reshape(theta.shape[:-1] + leaf.type.shape) for part, leaf in parts]

    def _unroll(self, output: Any, others: dict[Any, Array]) -> Array:
        given = {self.x: entries("x", *self.x.type.shape), self.u: entries("inputs", *self.u.type.shape)}
        leaves = dict(zip(self.leaves, self._unflatten(entries("theta", self.size)), strict=True))
        return unroll([output], given | leaves | others)[0]

    @cached_property
    def series(self) -> int:
        """The number of values in one observation."""
        shape = (
            tuple(map(int, self._unroll(self.observation.shape, {})))
            if self.is_gaussian
            else current_shape(self.observation)
        )
        if len(shape) > 1 or None in shape:
            raise ValueError(f"observation must give one number or a vector, but gives shape {shape}.")
        return prod(shape)  # type: ignore[arg-type]

    def _density(self, noise: Array) -> Scalar:
        """log p(y | x), of the entries of y that are not NaN."""
        y = entries("y", self.series)
        seen = np.array([call(ps.eq, value, value) for value in y])
        if self.is_gaussian:
            mean = self._unroll(self.observation, {}).ravel()
            factor = cholesky(noise * np.outer(seen, seen) + np.diag(1 - seen))
            white = solve(factor, np.frompyfunc(switch, 3, 1)(seen, y - mean, 0), False)
            return -0.5 * sum(white * white + seen * log(2 * pi)) - sum(call(ps.log, d) for d in np.diag(factor))
        value = pt.tensor(dtype=self.observation.dtype, shape=(self.series,) * self.observation.ndim)
        terms = self._unroll(pm.logp(self.observation, value), {value: y.reshape(value.type.shape)}).ravel()
        if len(terms) != len(y):  # A joint density has no marginals to give for a row that is partly missing.
            return switch(call(ps.mul, *seen), sum(terms), np.nan)
        return sum(switch(flag, term, 0) for flag, term in zip(seen, terms, strict=True))

    def compile(self, method: str, diagonal_noise: bool) -> Code:
        """The routines that this method's filter, the particle filter and simulation call."""
        (states,), (inputs,), series = self.x.type.shape, self.u.type.shape, self.series
        x, moved = entries("x", states), self._unroll(self.transition, {})
        if moved.ndim > 1 or moved.size != states:
            raise ValueError(f"transition must give the next {states} states, but gives shape {moved.shape}.")
        sources = {"out": x, "inputs_bar": entries("inputs", inputs), "theta_bar": entries("theta", self.size)}
        sources["noise_bar"] = entries("noise", series**2)
        noise = sources["noise_bar"].reshape(series, series)
        noise = np.diag(np.diag(noise)) if diagonal_noise else 0.5 * (noise + noise.T)
        results = {MOVE: dict(enumerate(moved.ravel())), DENSITY: {0: self._density(noise)}}
        if self.is_gaussian:
            results[SEE] = dict(enumerate([*x, *self._unroll(self.observation, {}).ravel()]))
        width = -(-(states + series) // WIDEST) * WIDEST
        for which in (MOVE, SEE) if method == "extended" else ():
            results[which + LINEAR] = results[which] | {
                (1 + i) * width + j: slope
                for j, value in results[which].items()
                for i, slope in enumerate(pull_back([value], [1.0], x))
                if slope != 0
            }
        routines: dict[int, Stores] = {n: {("out", k): v for k, v in out.items()} for n, out in results.items()}
        targets = [(name, k) for name, source in sources.items() for k in range(len(source))]
        pulled = {"extended": (MOVE + LINEAR, SEE + LINEAR), "unscented": (MOVE, SEE), "grid": (MOVE, DENSITY)}
        for which in pulled[method]:
            bars = entries("bar", max(results[which]) + 1)[list(results[which])]
            gradient = pull_back(results[which].values(), bars, np.concatenate(list(sources.values())))
            routines[which + BACK] = dict(zip(targets, gradient, strict=True))
        return assemble(routines)

    @cached_property
    def _sampler(self) -> Any:
        singles = [self.x, self.u, *self.leaves]
        many = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in singles]
        if isinstance(self.observation.owner.op, RandomVariable) and self.x in ancestors([self.observation]):
            draws = vectorize_graph(self.observation, dict(zip(singles, many, strict=True)))
            return pm.compile(many, draws, mode=UNCOMPILED, on_unused_input="ignore")

        # PyMC's composite distributions cannot be vectorised, so they take a compiled loop.
        rngs = [v for v in ancestors([self.observation]) if v.owner is None and isinstance(v.type, RandomType)]

        def one(*values: Any) -> list[Any]:
            draw = graph_replace(self.observation, dict(zip(singles + rngs, values, strict=True)), strict=False)
            updates = collect_default_updates([draw], must_be_shared=False)
            return [draw, *(updates[rng] for rng in values[len(singles) :])]

        draws, *_ = pytensor.scan(one, sequences=many, outputs_info=[None, *rngs], return_updates=False)
        return pytensor.function(many, draws, on_unused_input="ignore")

    def draw(self, rng: np.random.Generator, states: Array, inputs: Array, theta: Array) -> Array:
        """From the ``.dist()``, one observation (..., series) for each state (..., states). NaN gives NaN."""
        live, draws = np.isfinite(states).all(-1), np.full((*states.shape[:-1], self.series), np.nan)
        x, u, theta = (np.broadcast_to(a, live.shape + a.shape[-1:])[live] for a in (states, inputs, theta))
        leaves = [a.astype(leaf.dtype) for a, leaf in zip(self._unflatten(theta), self.leaves, strict=True)]
        if live.any():
            reseed_rngs([v for v in self._sampler.get_shared() if isinstance(v.type, RandomType)], rng.integers(2**62))
            draws[live] = self._sampler(x, u, *leaves).reshape(len(x), -1)
        return draws
