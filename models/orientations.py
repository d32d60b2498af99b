"""Rotations scattered evenly about a mean rotation."""

import numpy as np
import pymc as pm
from scipy.spatial.transform import Rotation

import pm_sysinfo as psi


def build(rotations: np.ndarray | None = None) -> pm.Model:
    """By default, the hand poses in geomstats, each turned from the first."""
    if rotations is None:
        from geomstats.datasets.utils import load_hands

        hands = load_hands()[0]
        hands = hands - hands.mean(1, keepdims=True)
        rotations = np.stack([Rotation.align_vectors(hand, hands[0])[0].as_matrix() for hand in hands])
    with pm.Model() as model:
        mean, kappa = psi.UniformRotation("mean"), pm.LogNormal("kappa", 3, 4)
        psi.MatrixFisher("rotations", kappa * mean, observed=rotations)
    return model
