"""`StateSpace`: a linear Gaussian system as a PyMC distribution, with its states integrated out."""

from itertools import takewhile
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob

from pm_sysinfo.core.arrays import Tensor, current_value, static_shape
from pm_sysinfo.core.op import apply, apply_terms
from pm_sysinfo.core.rows import fixed_size
from pm_sysinfo.statespace.arguments import known
from pm_sysinfo.statespace.kalman import log_likelihood
from pm_sysinfo.statespace.layout import Layout
from pm_sysinfo.statespace.lineup import SINGULAR
from pm_sysinfo.statespace.paths import linear_paths
from pm_sysinfo.statespace.residuals import linear_filter, linear_left_out
from pm_sysinfo.statespace.results import filtered, forecasted, left_out, smoothed
from pm_sysinfo.statespace.shared import panel_log_likelihood
from pm_sysinfo.statespace.simulate import draw_path
from pm_sysinfo.statespace.system import CORE_AXES, Arrays, LinearSystem
from pm_sysinfo.statespace.variable import LinearRV, LinearSeries


class StateSpaceRV(LinearRV):
    _print_name = ("StateSpace", "\\operatorname{StateSpace}")

    @staticmethod
    def draw_start(parameters: list[Any], grid: Any, normals: Any, settings: dict[str, Any]) -> tuple[Any, ...]:
        return draw_path(parameters[:8], grid, parameters[8], normals, settings["fixed"], 1)


class StateSpace(LinearSeries):
    """The observations of a `LinearSystem`, with the exact likelihood from a Kalman filter.

    Parameters
    ----------
    system : LinearSystem
    observed : array, Series, DataFrame or pm.Data, shaped (time,) or (..., time, series); or a panel
        NaN is a gap, and nothing is imputed. A pandas index says when each row is: rows may be in any
        order, and rows left out are gaps. Draws have the same rows as the data. A panel is a dict of series,
        or pandas data indexed by (unit, time), and the variable is then (unit, time) or (unit, time, series).
    inputs : (time, k), optional
        The known inputs for the system's ``input_matrix``.
    times : (time,), optional
        When each row is, if the data have no index.
    steps : int, optional
        The length in time, when neither data, ``shape`` nor ``dims`` give it.

    Notes
    -----
    Parameters that make no valid system give a log density of −inf, and draws of NaN.

    With d diffuse states the density is the limit of (d/2) log κ + log p(y) under the prior N(0, κI), as in
    statsmodels. There is then no prior prediction, and posterior prediction starts from a draw of the
    smoothed first state.
    """

    rv_type = StateSpaceRV
    rv_op = StateSpaceRV.rv_op

    @classmethod
    def dist(cls, system: LinearSystem, **kwargs: Any) -> Any:
        def read(arrays: Arrays, values: Tensor, layout: Layout, observed: bool) -> tuple[list[Any], dict[str, Any]]:
            if observed:
                _check_density([*arrays, layout.to_grid(values), system.diffuse], fixed_size(known(system.states)))
            return [], {}

        return cls.from_system(system, read, **kwargs)


def _check_density(inputs: list[Tensor], fixed: int) -> None:
    """Refuse a system of plain numbers that gives the data no density."""
    numbers = list(takewhile(lambda value: value is not None, map(current_value, inputs)))
    if len(numbers) == len(inputs) and not np.isfinite(log_likelihood(*numbers, static=(fixed,))[0]).all():
        raise ValueError(SINGULAR)


@_logprob.register(StateSpaceRV)
def _logp(op: StateSpaceRV, values: list[Any], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    *arrays, diffuse, _rows, _data = parameters
    return log_density(Arrays(*arrays), op.layout.to_grid(values[0]), diffuse, op.fixed)


def log_density(arrays: Arrays, grid: Tensor, diffuse: Tensor, fixed: int) -> Tensor:
    """`log_likelihood` for each batch entry. Along the last batch axis, series share what they can."""
    grid = pt.as_tensor(grid)
    arrays = Arrays(*map(pt.as_tensor, arrays))
    t, z, q, h, c, d, mean, cov = (x if x.ndim > core else x[None] for x, core in zip(arrays, CORE_AXES, strict=True))
    matrices = [(t, 3), (z, 3), (q, 3), (h, 3), (cov, 2)]
    if grid.ndim < 3 or any(static_shape(x)[-core - 1] != 1 for x, core in matrices):
        return apply(log_likelihood, *arrays, grid, diffuse, static=(fixed,))[0]
    t, z, q, h, cov = (x.squeeze(-core - 1) for x, core in matrices)
    inputs = t, z, q, h, c, d, mean[..., None, :], cov, grid, diffuse, pt.ones(grid.shape[:-2])
    return apply_terms(panel_log_likelihood, *inputs, static=(fixed,))


smoothed.register(StateSpaceRV, linear_paths)
forecasted.register(StateSpaceRV, linear_paths)
filtered.register(StateSpaceRV, linear_filter)
left_out.register(StateSpaceRV, linear_left_out)
