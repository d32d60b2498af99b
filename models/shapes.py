"""A mean shape for each group of planar landmarks."""

import numpy as np
import pymc as pm

import pm_sysinfo as psi


def optic_nerves() -> dict[str, np.ndarray]:
    """Five landmarks on the optic nerve heads of 11 monkeys, without their depth (Patrangenaru and Ellingson 2015)."""
    from geomstats.datasets.utils import load_optical_nerves

    landmarks, labels, _ = load_optical_nerves()
    return {"control": landmarks[labels == 0, :, :2], "glaucoma": landmarks[labels == 1, :, :2]}


def build(groups: dict[str, np.ndarray] | None = None) -> pm.Model:
    """Each group is a raw (specimens, landmarks, 2) array."""
    groups = optic_nerves() if groups is None else groups
    with pm.Model() as model:
        kappa = pm.LogNormal("kappa", 5, 3)
        for name, specimens in groups.items():
            mean = psi.UniformShape(name, specimens.shape[1])
            psi.ComplexWatson(f"{name}_specimens", mean, kappa, observed=specimens)
    return model
