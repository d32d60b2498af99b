"""Where a statistic jumps or has a kink: where a comparison, abs, maximum or clip in its graph changes branch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from pm_sysinfo.core.arrays import UNCOMPILED, Array
from pm_sysinfo.kl.statistic import Statistic

_ENDLESS = (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.IntDiv, ps.Mod)
_SECTIONS, _ROUNDS = np.linspace(0, 1, 65), 11


def branches(statistic: Statistic, discrete: bool) -> Callable[[Array], Array] | None:
    """A function from points (m,) to the branches (m, b) that they take, as −1, 0 or 1. None if h is smooth."""
    x = statistic.inputs[0]
    switches: list[Any] = []
    for variable in ancestors(statistic.outputs):
        node = variable.owner
        if node is None or not isinstance(node.op, Elemwise) or x not in ancestors([variable]):
            continue
        op, (first, *others) = node.op.scalar_op, node.inputs
        if isinstance(op, ps.LogicalComparison | ps.Maximum | ps.Minimum | ps.Clip):
            switches += [first.astype("float64") - other for other in others]
        elif isinstance(op, ps.Abs | ps.Sign):
            switches.append(first.astype("float64"))
        elif isinstance(op, _ENDLESS) and not discrete:
            raise ValueError(f"The statistic uses {op}, which jumps without end. Write the jumps as comparisons.")
    if not switches:
        return None
    points = pt.dvector()
    function = pytensor.function([points], vectorize_graph(switches, {x: points}), mode=UNCOMPILED)

    def signs(at: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.sign(np.hstack([switch.reshape(len(at), -1) for switch in function(at)])))

    return signs


def find_breaks(signs: Callable[[Array], Array], grid: Array, discrete: bool) -> Array:
    """Rows of two neighbouring floats, or integers, between which a branch changes. ``grid`` is sorted."""
    on_grid = signs(grid)
    where, which = np.nonzero(on_grid[1:] != on_grid[:-1])
    low, high, before, rows = grid[where], grid[where + 1], on_grid[where, which], np.arange(len(where))
    for _ in range(_ROUNDS):
        if (high <= np.maximum(np.nextafter(low, np.inf), low + discrete)).all():
            break
        points = np.minimum(low[:, None] + (high - low)[:, None] * _SECTIONS, high[:, None])
        points[:, -1] = high
        points = np.round(points) if discrete else points
        changed = signs(points.ravel()).reshape(*points.shape, -1)[rows, :, which] != before[:, None]
        step = changed.argmax(1)
        low, high = points[rows, step - 1], points[rows, step]
    return np.unique(np.column_stack([low, high]), axis=0)
