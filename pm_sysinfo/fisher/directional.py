"""Closed forms for likelihoods on spheres, rotations and shapes: the variances of their sufficient statistics."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pm_sysinfo.core.op import apply
from pm_sysinfo.fisher.links import log
from pm_sysinfo.fisher.terms import Observation, Rows, Terms, closed_form
from pm_sysinfo.manifolds.algebra import flatten, reshape_last
from pm_sysinfo.manifolds.distributions.directions import BinghamRV, KentRV, VonMisesFisherRV, WatsonRV
from pm_sysinfo.manifolds.distributions.frames import MatrixFisherRV
from pm_sysinfo.manifolds.distributions.shapes import ComplexWatsonRV
from pm_sysinfo.manifolds.kernels.moments import bingham_root, kent_information, tilted_beta
from pm_sysinfo.manifolds.spaces.rotations import Rotations, quaternion_form
from pm_sysinfo.manifolds.spaces.shapes import quarter_turn


def _symmetric(y: Observation, steps: Any, core: int, along: int, across: int, stretch: int = 1) -> Terms:
    """For a density exp(stretch·κs) about mu, where s is Beta(along/2, across/2) under the uniform law.

    ``steps`` are the derivatives of mu, which has ``core`` axes. The metric is
    4κ² E[s(1 − s)] |dmu|² / across + stretch² Var(s) dκ².
    """
    mu, kappa = y.parameters
    log_variance, log_product = (apply(tilted_beta, stretch * kappa, along / 2, across / 2, k)[0] for k in (0, 1))
    log_weight = pt.shape_padright(log(kappa) + (log_product + np.log(4 / across)) / 2, core)
    return [
        Rows(log_weight, steps, core) if y.d.moving(mu) else None,
        y.square(log_variance / 2 + np.log(stretch), (1, kappa)),
    ]


@closed_form.register(pm.VonMises.rv_type)
def _von_mises(op: Any, y: Observation) -> Terms:
    return _symmetric(y, y.d(y.parameters[0]), 0, 1, 1, stretch=2)


@closed_form.register(VonMisesFisherRV)
def _von_mises_fisher(op: VonMisesFisherRV, y: Observation) -> Terms:
    """s = (1 + mu'x)/2."""
    return _symmetric(y, y.d(y.parameters[0]), 1, op.space.dim, op.space.dim, stretch=2)


@closed_form.register(WatsonRV)
def _watson(op: WatsonRV, y: Observation) -> Terms:
    return _symmetric(y, y.d(y.parameters[0]), 1, 1, op.space.dim)


@closed_form.register(ComplexWatsonRV)
def _complex_watson(op: ComplexWatsonRV, y: Observation) -> Terms:
    """A step that only turns mu changes nothing."""
    steps, turn = y.d(y.parameters[0]), quarter_turn(y.parameters[0])[..., None]
    return _symmetric(y, steps - turn * (turn * steps).sum((-3, -2), keepdims=True), 2, 2, op.space.dim)


def _quadratic(y: Observation, matrix: Any, size: int) -> Terms:
    """For the density exp(x' matrix x) of a unit vector."""
    # Changes that the density cannot see are taken out first, so that they get no information from rounding.
    seen = (matrix + matrix.mT) / 2 - matrix[..., :1, :1] * np.eye(size)
    root = reshape_last(apply(bingham_root, matrix)[0], 4, (size**2, size**2))
    return [Rows(0.0, root @ y.d(flatten(seen, (size, size))), 1)]


@closed_form.register(BinghamRV)
def _bingham(op: BinghamRV, y: Observation) -> Terms:
    return _quadratic(y, y.parameters[0], op.space.shape[0])


@closed_form.register(MatrixFisherRV)
def _matrix_fisher(op: MatrixFisherRV, y: Observation) -> Terms:
    return _quadratic(y, quaternion_form(y.parameters[0]), 4)


@closed_form.register(KentRV)
def _kent(op: KentRV, y: Observation) -> Terms:
    frame, kappa, beta = y.parameters
    root, turns = apply(kent_information, kappa, beta)
    terms = (
        [Rows(0.0, root @ y.d(pt.stack(pt.broadcast_arrays(kappa, beta), -1)), 1)] if y.d.moving(kappa, beta) else []
    )
    if y.d.moving(frame):
        angles = (Rotations().tangents(frame)[..., None] * y.d(frame)[..., None, :, :, :]).sum((-3, -2)) / 2
        terms.append(Rows(pt.log(turns) / 2, angles, 1))
    return terms
