"""Any scalar PyMC distribution as a weighted sum of pieces that quadrature can take one at a time.

Each component of a mixture is a piece with nodes of its own, so none is too narrow to be seen.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.distribution import DiracDeltaRV, SymbolicRandomVariable
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.truncated import TruncatedRV
from pymc.util import check_dist_not_registered
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.op import RandomVariable

from pm_sysinfo.core.arrays import Array, Tensor, as_tensor, backend, current_shape, current_value, is_symbolic, join
from pm_sysinfo.core.family import Family, declared_support, family_of
from pm_sysinfo.core.panels import MOVING, PARAMETERS, TRUNCATED, UNDECLARED
from pm_sysinfo.core.roles import Role, role_of

MOST_PIECES = 100


@dataclass(frozen=True)
class Piece:
    """A family cut to [lower, upper], or an atom if there is none. The arrays have the law's batch axes."""

    family: Family | None
    flags: int
    log_weight: Tensor
    lower: Tensor
    upper: Tensor
    parameters: tuple[Tensor, ...] = ()  # each (..., entries)


@dataclass(frozen=True)
class Law:
    """What is fixed about a distribution. The rest is ``theta``, shaped (..., pieces, width).

    A row of ``theta`` is (log weight, lower, upper, parameters..., zeros). A discrete piece's bounds are half
    a step beyond its last values. ``bounds`` is (pieces, 2): the widest that each piece's can be, as values.
    """

    kinds: tuple[tuple[Family | None, int], ...]
    discrete: bool
    bounds: tuple[tuple[float, float], ...]

    def families(self, symbolic: bool) -> Tensor:
        """The table that kernels take: a row (address, discrete, flags) for each piece."""
        fixed = np.array([[0.0, self.discrete, flags] for _, flags in self.kinds])
        addresses = [0.0 if family is None else family.callback.address(symbolic) for family, _ in self.kinds]
        return as_tensor(addresses, "addresses")[:, None] * np.eye(1, 3) + fixed

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest value, whatever the random parameters are."""
        return min(lower for lower, _ in self.bounds), max(upper for _, upper in self.bounds)

    @property
    def atoms(self) -> tuple[float, ...]:
        """Where a continuous law has point masses."""
        pairs = zip(self.kinds, self.bounds, strict=True)
        return () if self.discrete else tuple(lower for (family, _), (lower, _) in pairs if family is None)

    def draw(self, rng: np.random.Generator, theta: Array, n: int) -> Array:
        """``n`` independent values for one batch entry, in random order."""
        weights, parts = np.exp(theta[:, 0]), []
        for (family, flags), row, count in zip(self.kinds, theta, rng.multinomial(n, weights), strict=True):
            bounds = row[1:PARAMETERS] + np.array([0.5, -0.5]) * self.discrete
            if family is None or count == 0:
                parts.append(np.full(count, bounds[0]))
            else:
                parts.append(family.draw(rng, row[PARAMETERS:], count, bounds if flags & TRUNCATED else None))
        return (parts[0] if len(parts) == 1 else rng.permutation(np.concatenate(parts))).astype(float)


def read_law(dist: Any) -> tuple[Law, Tensor]:
    """The law of a scalar ``.dist()`` and its ``theta``, which is an array if every parameter is a number."""
    op = dist.owner.op if isinstance(dist, Variable) and dist.owner is not None else None
    if not isinstance(op, RandomVariable | SymbolicRandomVariable):
        raise ValueError(f"dist must be made by .dist(), such as pm.Normal.dist(mu, sigma), not {dist!r}.")
    check_dist_not_registered(dist)
    if op.ndim_supp != 0:
        raise ValueError(f"dist must be a distribution of scalars, but {op} is one of arrays.")
    pieces, discrete = pieces_of(dist), not dist.dtype.startswith("float")
    if len(pieces) > MOST_PIECES:
        raise ValueError(f"dist has {len(pieces)} components, and the limit is {MOST_PIECES}.")
    if not discrete and any(piece.family is not None and piece.family.discrete for piece in pieces):
        raise ValueError("dist mixes counts with real numbers. Censor a discrete distribution at whole numbers.")
    widths = [0 if piece.family is None else piece.family.size for piece in pieces]
    rows = []
    for piece, width in zip(pieces, widths, strict=True):
        head = piece.log_weight, piece.lower - discrete / 2, piece.upper + discrete / 2
        parts = [*(as_tensor(x, "dist")[..., None] for x in head), *piece.parameters]
        rows.append(join(parts + [np.zeros(max(widths) - width)] * (width < max(widths)), -1)[..., None, :])
    law = Law(
        tuple((piece.family, piece.flags | MOVING * _is_moving(piece, discrete)) for piece in pieces),
        discrete,
        tuple((_widest(piece.lower, -1), _widest(piece.upper, 1)) for piece in pieces),
    )
    return law, join(rows, -2)


def _settled(value: Any) -> Tensor:
    """Numbers, if ``value`` can never change."""
    value = as_tensor(value, "A parameter of dist")
    changes = is_symbolic(value) and any(isinstance(v, SharedVariable) for v in ancestors([value]))
    return value if changes or (numbers := current_value(value)) is None else numbers


def _widest(bound: Tensor, side: int) -> float:
    return side * (np.inf if is_symbolic(bound) else float(np.max(side * bound)))


def _is_moving(piece: Piece, discrete: bool) -> bool:
    moving = is_symbolic(piece.lower, piece.upper)
    if moving and piece.family is None and current_value(piece.lower) is None:
        raise ValueError("A point mass or a censoring bound must be at a known place, not a random one.")
    return moving and not discrete and piece.family is not None


def _atom(position: Any, log_weight: Any = 0.0) -> Piece:
    return Piece(None, 0, _settled(log_weight), _settled(position), _settled(position))


def _cut(piece: Piece, lower: Any, upper: Any) -> Piece:
    lower, upper = _settled(lower), _settled(upper)
    return replace(
        piece,
        flags=piece.flags | TRUNCATED,
        lower=backend(piece.lower, lower).maximum(piece.lower, lower),
        upper=backend(piece.upper, upper).minimum(piece.upper, upper),
    )


def pieces_of(dist: Any) -> list[Piece]:
    op, inputs = dist.owner.op, dist.owner.inputs
    if isinstance(op, _BaseMixtureRV):
        return _mixed(inputs[1], inputs[2:])
    if isinstance(op, DiracDeltaRV):
        return [_atom(inputs[-1])]
    if isinstance(op, TruncatedRV):
        (piece,) = pieces_of(op.base_rv_op.make_node(*inputs[:-2]).default_output())
        return [_cut(piece, *inputs[-2:])]
    if isinstance(op, CensoredRV):
        return _censored(*inputs)
    parameters = list(op.dist_params(dist.owner))
    if isinstance(op, TruncatedNormalRV):
        return [_cut(pieces_of(pm.Normal.dist(*parameters[:2]))[0], *parameters[2:])]
    if not role_of(op, Role("prior")).proper:
        raise ValueError(f"dist must be a proper distribution, which {op.name} is not.")
    family = family_of(op, parameters)
    support = declared_support(dist, parameters)
    lower, upper = map(_settled, support or family.probed_support)
    flat = tuple(map(_settled, family.flatten(parameters)))
    return [Piece(family, 0 if support else UNDECLARED, np.zeros(()), lower, upper, flat)]


def _mixed(weights: Any, components: list[Any]) -> list[Piece]:
    weights = _settled(weights)
    if (count := current_shape(weights)[-1]) is None:
        raise ValueError("The number of a mixture's components must be known when the model is built.")
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = backend(weights).log(weights)
    if len(components) == 1:
        stacked = pieces_of(components[0])
        groups = [[_component(piece, k) for piece in stacked] for k in range(count)]
    else:
        groups = [pieces_of(component) for component in components]
    return [replace(p, log_weight=p.log_weight + logs[..., k]) for k, group in enumerate(groups) for p in group]


def _component(piece: Piece, k: int) -> Piece:
    """Entry ``k`` of the last batch axis."""

    def take(array: Tensor, core: int) -> Tensor:
        if array.ndim <= core:
            return array
        return array[(..., 0 if current_shape(array)[-1 - core] == 1 else k, *[slice(None)] * core)]

    heads = (take(array, 0) for array in (piece.log_weight, piece.lower, piece.upper))
    log_weight, lower, upper = heads
    return Piece(piece.family, piece.flags, log_weight, lower, upper, tuple(take(p, 1) for p in piece.parameters))


def _censored(base: Any, lower: Any, upper: Any) -> list[Piece]:
    piece, *others = pieces_of(base)
    if others:
        raise ValueError("A censored mixture cannot be handled. Mix the censored components instead.")
    step, atoms = int(not base.dtype.startswith("float")), []
    if is_symbolic(bound := _settled(lower)) or np.isfinite(bound).any():
        atoms.append(_atom(lower, pm.logcdf(base, lower, warn_rvs=False)))
    if is_symbolic(bound := _settled(upper)) or np.isfinite(bound).any():
        atoms.append(_atom(upper, pt.log1mexp(pm.logcdf(base, upper - step, warn_rvs=False))))
    inside = _settled(pt.log1p(-sum(pt.exp(atom.log_weight) for atom in atoms)))
    return [replace(_cut(piece, lower + step, upper - step), log_weight=inside), *atoms]
