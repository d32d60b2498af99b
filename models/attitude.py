"""The rotation that takes a body's landmarks to where they were seen."""

import numpy as np
import pymc as pm

import pm_sysinfo as psi


def hand_landmarks() -> np.ndarray:
    """52 poses of a hand with 22 joints (SHREC 2017), from geomstats. Each is centred."""
    from geomstats.datasets.utils import load_hands

    hands = load_hands()[0]
    return hands - hands.mean(1, keepdims=True)


def build(body: np.ndarray | None = None, seen: np.ndarray | None = None) -> pm.Model:
    """Both are centred (landmarks, 3) arrays. By default they are the first two poses of the hand."""
    if body is None or seen is None:
        body, seen = hand_landmarks()[:2]
    with pm.Model() as model:
        attitude = psi.UniformRotation("attitude")
        pm.Normal("seen", body @ attitude.T, pm.HalfNormal("noise", body.std()), observed=seen)
    return model
