"""A panel of 1,000 series against 1,000 times one series: value and gradient through the compiled model."""

from typing import Any

import numpy as np
import pymc as pm

import pm_sysinfo as psi
from benchmarks.running import show
from benchmarks.workers.problem import best_seconds

UNITS, STEPS = 1000, 200


def _seconds(y: Any, seasonal: bool, own: bool = False) -> float:
    with pm.Model() as model:
        level, slope, season, noise = (pm.HalfNormal(name, shape=(len(y),) * own) for name in "abcd")
        system = psi.Trend(level, slope) + psi.Noise(noise)
        psi.StateSpace("y", system + psi.Seasonal(12, season) if seasonal else system, observed=y)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.full(4 * len(y) if own else 4, -1.0)
    return best_seconds(lambda: function._pytensor_function(point))


def main() -> None:
    rng, rows = np.random.default_rng(0), []
    y = rng.normal(size=(10 * UNITS, STEPS, 1)).cumsum(1)
    gaps = np.where(rng.random(y.shape) < 0.1, np.nan, y)[:UNITS]
    ragged = [series[:length, 0] for series, length in zip(y, rng.integers(STEPS // 2, STEPS + 1, UNITS), strict=False)]
    for seasonal in (False, True):
        one, one_with_gaps = _seconds(y[0, :, 0], seasonal), _seconds(gaps[0, :, 0], seasonal)
        for case, data, own, alone in (
            ("shared matrices", y[:UNITS], False, one),
            ("the same, 10,000 series", y, False, one),
            ("shared, 100 to 200 steps", ragged, False, one),
            ("shared, each its own gaps", gaps, False, one_with_gaps),
            ("each its own parameters", y[:UNITS], True, one),
        ):
            each = _seconds(data, seasonal, own) / len(data)
            rows.append(
                [case, "13" if seasonal else "2", f"{alone * 1e6:.1f}", f"{each * 1e6:.2f}", f"{alone / each:.1f}x"]
            )
    columns = ["panel", "states", "one series", "a series in the panel", "gain"]
    show(f"{UNITS:,} series of {STEPS} steps, in µs", columns, rows, ["The goal is a gain of at least 1x."])
