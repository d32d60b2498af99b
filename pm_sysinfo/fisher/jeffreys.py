"""`jeffreys_prior`: the volume of the Fisher metric as the prior of variables that had none."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.compile.ops import ViewOp
from pytensor.gradient import NullTypeGradError, disconnected_grad
from pytensor.graph import ancestors, graph_replace

from pm_sysinfo.core.arrays import Array, current_value
from pm_sysinfo.core.progress import progress
from pm_sysinfo.core.roles import Role, role_of_potential, roles
from pm_sysinfo.fisher import normalise
from pm_sysinfo.fisher.directions import Coordinates
from pm_sysinfo.fisher.information import Information, Point, free_variables

_PROBES, _STEP = 4, 1e-5


@dataclass(eq=False)
class Record:
    """The variables of a Jeffreys prior, whether it was normalised, and its value at a reference point then."""

    names: tuple[str, ...]
    normalised: bool
    reference: Point
    value: float


class JeffreysPrior(ViewOp):
    """The identity, which marks a potential as a prior."""

    __props__ = ("record",)

    def __init__(self, record: Record) -> None:
        self.record = record

    def __str__(self) -> str:
        return "JeffreysPrior"


@role_of_potential.register(JeffreysPrior)
def _role(op: JeffreysPrior, potential: Any, model: pm.Model) -> Role:
    """New `pm.Data`, or `pm.do`, can change the prior after its constant was found."""
    record, free = op.record, {v.name: v for v in model.free_RVs}
    proper = record.normalised and set(record.names) <= set(free)
    if proper:
        values = {free[name]: free[name].type.filter_variable(record.reference[name]) for name in record.names}
        proper = bool(np.isclose(_evaluate(graph_replace(potential, values, strict=False)), record.value, 0, 1e-8))
    return Role("prior", proper=proper, covers=record.names)


def _evaluate(expression: Any) -> float:
    with np.errstate(all="ignore"):
        return float(pm.pytensorf.compile([], expression, mode="FAST_COMPILE")())


def jeffreys_prior(
    variables: Any, *, blocks: Sequence[Any] | None = None, model: pm.Model | None = None, progressbar: bool = True
) -> Any:
    """Give ``variables`` the prior √det I, where I is their `fisher_information`. Call it after all the likelihoods.

    Parameters
    ----------
    variables
        Free variables, or their names. Each must be flat or uniform: `pm.Flat`, `pm.HalfFlat`, `pm.Uniform`,
        Beta(1, 1), Dirichlet(1, …, 1), or uniform on a manifold. That sets its range.
    blocks : lists of the variables, optional
        Makes the blocks independent. Each gets the factor of its own √det that depends on it, so a Normal's mean and
        scale get 1/σ in place of 1/σ².

    Returns
    -------
    The potential, which reports count as prior.

    Notes
    -----
    The priors of other variables are never changed: as with blocks, their factor is left out, and if √det I has no
    such factors there is an error. A block of one or two dimensions is normalised if its integral is finite. Otherwise
    the model has no evidence.
    """
    model = pm.modelcontext(model)
    variables = free_variables(variables, model)
    groups = [variables] if blocks is None else [free_variables(block, model) for block in blocks]
    names = tuple(variable.name for variable in variables)
    if sorted(v.name for group in groups for v in group) != sorted(names):
        raise ValueError(f"blocks must hold each of {list(names)} exactly once.")
    covered = {name for role in roles(model).values() for name in role.covers}
    for variable in variables:
        if variable.name in covered:
            raise ValueError(f"{variable.name!r} already has a Jeffreys prior.")
        _check_flat(variable)

    total, normalised, reference = pt.constant(0.0, dtype="float64"), True, {}
    for group in groups:
        information = Information(group, model)
        log_volume, point = _own_factor(information)
        constant = _log_integral(information, log_volume, point, progressbar)
        total += information.in_model(_differentiable(information, log_volume)) - (constant or 0.0)
        normalised &= constant is not None
        reference |= {name: point[name] for name in information.names}
    at_reference = {v: v.type.filter_variable(reference[v.name]) for v in variables}
    value = _evaluate(graph_replace(total, at_reference, strict=False)) if normalised else np.nan
    label = "_".join(["jeffreys", *(name.rpartition("::")[2] for name in names)])
    return pm.Potential(label, JeffreysPrior(Record(names, normalised, reference, value))(total), model=model)


def _check_flat(variable: Any) -> None:
    op = variable.owner.op
    kind, values = type(op).__name__, [current_value(p) for p in op.dist_params(variable.owner)]
    fixed = all(value is not None for value in values)
    ones = kind in ("BetaRV", "DirichletRV") and fixed and all(np.all(value == 1) for value in values)
    still = kind == "VonMisesRV" and fixed and not np.any(values[1])
    if not (kind in ("FlatRV", "HalfFlatRV") or (kind == "UniformRV" and fixed) or ones or still):
        raise ValueError(
            f"{variable.name!r} already has an informative prior, {variable.str_repr().partition('~ ')[2]}. Make it "
            "pm.Flat, pm.HalfFlat, or uniform between fixed bounds."
        )


def _own_factor(information: Information) -> tuple[Any, Point]:
    """½ log det I with every other variable at a reference point, and that point.

    Raises `ValueError` if it is singular, or if the choice of that point would matter.
    """
    log_volume, own = information.log_volume, information.names
    function = information.function(log_volume, information.matrix)
    tried = list(islice(information.scattered(np.random.default_rng(0)), 10 * _PROBES))
    points = list(islice((point for point in tried if np.isfinite(function(point)[0])), _PROBES))
    if not points:
        raise ValueError(_why_none(information, [function(point)[1] for point in tried]))
    used, reference = set(ancestors([log_volume])), points[0]
    others = [name for name, x in information.points.items() if x in used and name not in own]

    def change(name: str, point: Point) -> float:
        """How much of the step in ``name`` depends on where the variables are."""
        here, there = ({k: at[k] for k in own} for at in (reference, point))
        corners = [
            function({**reference, name: at[name], **ours})[0] for ours in (here, there) for at in (reference, point)
        ]
        return float(np.nan_to_num(abs(np.dot(corners, [1, -1, -1, 1])) / (1 + np.ptp(corners)), posinf=0))

    for name in others:
        if any(change(name, point) > 1e-6 for point in points[1:]):
            raise ValueError(
                f"The Jeffreys prior of {own} does not factor: its shape changes with {name!r}. Put {name!r} among "
                "the variables, in the same block, with a flat prior."
            )
    fixed = {information.points[name]: information.points[name].type.make_constant(reference[name]) for name in others}
    return graph_replace(log_volume, fixed, strict=False), reference


def _why_none(information: Information, matrices: list[Array]) -> str:
    if not matrices:
        return f"No point was found at which the likelihood is valid. Give {information.names} bounds or an initval."
    if not (finite := [matrix for matrix in matrices if np.isfinite(matrix).all()]):
        return information.why_not_finite("anywhere tried")
    scale = np.sqrt(np.diag(finite[0]))
    scale = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(finite[0] / scale / scale[:, None])
    blind = np.abs(vectors[:, values <= max(values[0], 1e-10)]).max(axis=1) > 1e-4
    labels = [label for label, involved in zip(information.labels, blind, strict=True) if involved]
    return (
        f"The information is singular: the data cannot see {'some combination of ' * (len(labels) > 1)}"
        f"{', '.join(map(repr, labels[:20]))}. psi.fisher.identifiability says more."
    )


def _differentiable(information: Information, log_volume: Any) -> Any:
    """``log_volume``, with central differences for its gradient if some kernel in it has no second derivative."""
    directions = information.directions
    try:
        pt.grad(log_volume, directions.points, disconnected_inputs="ignore")
    except (NullTypeGradError, NotImplementedError):
        pass
    else:
        return log_volume
    lengths = pt.concatenate([_step_lengths(part, information.model) for part in directions.parts])

    def slope(length: Any, *seeds: Any) -> Any:
        pairs = list(zip(directions.points, seeds, strict=True))
        up, down = (
            graph_replace(log_volume, {x: x + h * seed for x, seed in pairs}, strict=False) for h in (length, -length)
        )
        return (up - down) / (2 * length)

    slopes = disconnected_grad(pytensor.map(slope, [lengths, *directions.seeds], return_updates=False))
    moves = [
        (part.dual * (part.point - disconnected_grad(part.point))).reshape((part.size, -1)) for part in directions.parts
    ]
    return disconnected_grad(log_volume) + (slopes * pt.concatenate([move.sum(1) for move in moves])).sum()


def _step_lengths(part: Coordinates, model: pm.Model) -> Any:
    """Steps that stay inside the variable's range: on its sampler's scale, where that is entry by entry."""
    transform, inputs, x = model.rvs_to_transforms[part.variable], part.variable.owner.inputs, part.point
    if part.space is not None:
        return pt.full(part.size, _STEP)
    if part.size != prod(part.shape):
        return pt.full(part.size, _STEP * x.min())
    if transform is None:
        return _STEP * pt.maximum(abs(x), 1).ravel()
    return abs(transform.backward(transform.forward(x, *inputs) + _STEP, *inputs) - x).ravel()


def _log_integral(information: Information, log_volume: Any, reference: Point, progressbar: bool) -> float | None:
    """Of the prior as the variables' own flat densities times exp(``log_volume``). None if it cannot be normalised."""
    if information.directions.size > 2:
        return None
    u, charts, starts, total = pt.dvector("u", shape=(information.directions.size,)), {}, [], log_volume
    for part in information.directions.parts:
        own = u[sum(map(len, starts)) :][: part.size]
        value, log_jacobian, start = _chart(part, information.model, own, reference[part.name])
        total += log_jacobian.sum() + pm.logp(part.variable, part.point, warn_rvs=False).sum()
        charts[part.point] = part.point.type.filter_variable(value)
        starts.append(start)
    fixed = {x: x.type.make_constant(reference[name]) for name, x in information.points.items() if x not in charts}
    total, matrix = graph_replace([total, information.matrix], charts | fixed, strict=False)
    plain, matrix_at = (information.compile([u], [output], False) for output in (total, matrix))

    def correlation(at: Array) -> Array:
        (found,) = matrix_at(at)
        r = np.clip(np.nan_to_num(found[0, -1] / np.sqrt(found[0, 0] * found[-1, -1])), -1 + 1e-12, 1 - 1e-12)
        return np.where(np.eye(len(at)), 1.0, r)

    with np.errstate(all="ignore"), progress("Normalising the Jeffreys prior", progressbar) as report:
        if (layout := normalise.lay_out(lambda at: plain(at)[0], np.concatenate(starts), correlation)) is None:
            return None
        quick = plain if len(layout.centre) == 1 else information.compile([u], [total], True)
        return normalise.integrate(lambda at: quick(at)[0], layout, report)


def _chart(part: Coordinates, model: pm.Model, u: Any, reference: Array) -> tuple[Any, Any, Array]:
    """The variable at unconstrained ``u``, the log Jacobian, and the u of the reference point."""
    if part.space is not None:
        batch = part.shape[: len(part.shape) - len(part.space.shape)]
        return *part.space.from_local(u.reshape((*batch, -1)), part.space.frame(reference)), np.zeros(part.size)
    variable = part.variable
    if (transform := model.rvs_to_transforms[variable] or _default_transform(variable.owner.op, variable)) is None:
        return u.reshape(part.shape), pt.zeros(()), reference.ravel()
    start = transform.forward(pt.as_tensor(reference), *variable.owner.inputs).eval(mode="FAST_COMPILE")
    u = u.reshape(start.shape)
    return (
        transform.backward(u, *variable.owner.inputs),
        transform.log_jac_det(u, *variable.owner.inputs),
        start.ravel(),
    )
