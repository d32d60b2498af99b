"""`Chain`: the graphs that lead from a hidden Markov model's parameters and data to the kernels, and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_sysinfo.core.op import apply
from pm_sysinfo.statespace.hmm.emission import Emission
from pm_sysinfo.statespace.hmm.stationary import stationary_law
from pm_sysinfo.statespace.layout import Layout


@dataclass(frozen=True, eq=False)
class Chain:
    """What is fixed about a model. Its *parameters* are the initial law, the transition and the emission's inputs.

    They are kept as the user laid them out, so that a forecast can lengthen them. The transition is
    (..., time, k, k), with a time of 1 if it is constant. A ``stationary`` chain ignores the initial law.
    """

    emission: Emission
    layout: Layout
    states: int
    stationary: bool
    by_row: bool  # The emission varies in time along the value's rows, and not along the grid's steps.

    def laws(self, parameters: list[Any]) -> tuple[Any, Any]:
        """The initial law, and the transition at each step of the grid."""
        (initial, transition), layout = parameters[:2], self.layout
        if transition.type.shape[-3] != 1:
            shuffled = layout.steps is not None and (layout.rows >= 0).all()
            transition = transition[..., layout.rows, :, :] if shuffled else layout.from_calendar(transition, 3)
        return apply(stationary_law, transition[..., 0, :, :])[0] if self.stationary else initial, transition

    def kernel_inputs(self, parameters: list[Any], value: Any, large: bool = False) -> list[Any]:
        """The initial law, the transition, the log emission densities and the flags of the steps that count."""
        logs, seen = self.emission.log_densities(parameters[2:], self.for_emission(value), large)
        if self.by_row:
            layout = replace(self.layout, vector=False)
            logs, seen = layout.to_grid(logs), pt.eq(layout.to_grid(seen[..., None].astype("float64"))[..., 0], 1)
        return [*self.laws(parameters), logs, seen]

    def for_emission(self, value: Any) -> Any:
        """A value as (..., time, series), along the emission's own axis of time."""
        return pt.as_tensor((Layout(self.layout.vector) if self.by_row else self.layout).to_grid(value))

    def simulate(self, parameters: list[Any], path: Any, known: Any) -> tuple[Any, dict[Any, Any]]:
        """A value for a path on the grid, and the generators' updates. ``known`` is the value that lags start from."""
        if self.by_row:
            path = replace(self.layout, vector=True).from_grid(path[..., None])
        known = self.for_emission(known) if self.emission.order else None
        states = pt.switch(path >= 0, path, 0).astype("int64")
        values, updates = self.emission.simulate(parameters[2:], states, self.states, known)
        if self.by_row:
            values = pt.switch(pt.isnan(path)[..., None], np.nan, values)
        return (Layout(self.layout.vector) if self.by_row else self.layout).from_grid(values), updates
