"""The distance nD between a model and its summaries: its minimum, its profile, and what its size says of the fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pytensor.graph import ancestors
from scipy.stats import chi2

from pm_sysinfo.core.arrays import UNCOMPILED, Array
from pm_sysinfo.kl.descent import Minimum, minimise
from pm_sysinfo.kl.variable import SummaryRV

_PROBE = 0.3  # standard errors


class Estimate(NamedTuple):
    """``parameters`` has the variables that the summaries depend on. ``distance`` is the summed nD there."""

    parameters: dict[str, Array]
    distance: float


@dataclass(frozen=True)
class Fit:
    """``statistic`` is 2n·min D. ``table`` has the same for each study at the joint minimum, and ``flagged``.

    With no degrees of freedom there is nothing to test, and ``p_value`` is NaN.
    """

    statistic: float
    dof: int
    p_value: float
    table: pd.DataFrame
    parameters: dict[str, Array]

    def __str__(self) -> str:
        flagged = self.table[self.table["flagged"]]
        head = f"2n·min D = {self.statistic:.2f} on {self.dof} degrees of freedom, p = {self.p_value:.3g}."
        return f"{head} Flagged:\n{flagged.to_string()}" if len(flagged) else f"{head} No study is flagged."


class _Distance:
    """A model's nD as a function of one flat vector: the unconstrained parameters on which it depends."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.variables = [v for v in model.observed_RVs if isinstance(v.owner.op, SummaryRV)]
        if not self.variables:
            raise ValueError("The model has no observed KLLikelihood, Reported or MarkovKLLikelihood.")
        pairs = [v.owner.op.distance(model.rvs_to_values[v], *v.owner.op.dist_params(v.owner)) for v in self.variables]
        columns = zip(*(pt.broadcast_arrays(*map(pt.as_tensor, pair)) for pair in pairs), strict=True)
        distances, free = model.replace_rvs_by_values([pt.concatenate([x.ravel() for x in c]) for c in columns])
        used, start = set(ancestors([distances])), model.initial_point(random_seed=0)
        values = [value for value in model.value_vars if value in used]
        if discrete := [value.name for value in values if value in model.discrete_value_vars]:
            raise ValueError(f"The distance can be minimised only over continuous variables, not {discrete}.")
        self.names = [model.values_to_rvs[value].name for value in values]
        self.start = np.concatenate([np.empty(0), *(start[value.name].ravel() for value in values)])
        transformed = [model.rvs_to_transforms[model[name]] is not None for name in self.names]
        self.bounded = np.repeat(np.array(transformed, bool), [start[value.name].size for value in values])

        outputs = [rewrite_pregrad(distances), free, *model.replace_rvs_by_values([model[name] for name in self.names])]
        outputs, flat = join_nonshared_inputs(start, outputs, values) if values else (outputs, pt.dvector())
        gradient = pt.grad(outputs[0].sum(), flat, disconnected_inputs="ignore")
        # The kernels are compiled already, and a search is over before Numba could compile the rest.
        self._evaluate = compile_graph([flat], [*outputs[:2], gradient], mode="FAST_COMPILE", on_unused_input="ignore")
        self._constrain = pytensor.function([flat], outputs[2:], mode=UNCOMPILED, on_unused_input="ignore")

    @np.errstate(all="ignore")
    def evaluate(self, point: Array) -> list[Array]:
        """Each study's nD and number of free statistics, and the gradient of the total."""
        return self._evaluate(point)

    def __call__(self, point: Array) -> tuple[float, Array]:
        distances, _, gradient = self.evaluate(point)
        return distances.sum() if np.isfinite(distances.sum() + gradient.sum()) else np.inf, gradient

    def parameters(self, point: Array) -> dict[str, Array]:
        return dict(zip(self.names, self._constrain(point), strict=True))

    def minimum(self) -> Minimum:
        if np.isinf(self(self.start)[0]):
            raise ValueError(
                f"The distance is not finite at the starting point {self.parameters(self.start)}. Give the variables "
                "an initval at which the summaries are possible."
            )
        found = minimise(self, self.start, self.bounded)
        if not found.converged:
            raise ValueError(
                f"No minimum of the distance was found. The search ended at {self.parameters(found.point)}."
            )
        return found

    def labels(self) -> pd.MultiIndex:
        """The variable and the coordinate, or else the index, of each study."""
        rows = []
        for variable in self.variables:
            batch = self.model.rvs_to_values[variable].eval(mode=UNCOMPILED).shape[:-1]
            dims = self.model.named_vars_to_dims.get(variable.name, [None] * len(batch))
            axes = [self.model.coords.get(dim) or range(length) for dim, length in zip(dims, batch, strict=False)]
            for entry in np.ndindex(batch):
                label = tuple(axis[i] for axis, i in zip(axes, entry, strict=True))
                rows.append((variable.name, label[0] if len(label) == 1 else label or 0))
        return pd.MultiIndex.from_tuples(rows, names=["variable", "study"])


def minimum_distance(model: pm.Model | None = None) -> Estimate:
    """The parameters that minimise the summed nD of the model's `KLLikelihood`, `Reported` and Markov variables.

    Priors give only the bounds and the starting point of the search, which is local, and other data are ignored.
    With a sufficient statistic this is the maximum-likelihood estimate.
    """
    distance = _Distance(pm.modelcontext(model))
    found = distance.minimum()
    return Estimate(distance.parameters(found.point), float(found.value))


def profile(grid: Mapping[str, Any], model: pm.Model | None = None) -> xr.DataArray:
    """The summed nD over a grid of scalar variables, ``{name: values}``, with all other parameters minimised out.

    exp(−nD) is a profile likelihood: the values within 1.35 of the least make a 90% interval for one variable.
    The result is inf where the summaries are impossible.
    """
    model, axes = pm.modelcontext(model), {name: np.asarray(values, dtype=float) for name, values in grid.items()}
    for name, values in axes.items():
        if name not in [v.name for v in model.free_RVs if v.ndim == 0] or values.ndim != 1:
            raise ValueError(f"grid must map scalar free variables of the model to vectors, which {name!r} does not.")
    best = minimum_distance(model).parameters
    if unused := [name for name in axes if name not in best]:
        raise ValueError(f"No summary depends on {unused}.")
    held = {name: pytensor.shared(np.asarray(best[name], dtype=float)) for name in axes}
    reduced = pm.do(model, held)
    for name in best.keys() - axes.keys():
        reduced.set_initval(reduced[name], best[name])
    distance, result = _Distance(reduced), np.full([len(values) for values in axes.values()], np.inf)
    previous = distance.start
    for entry in np.ndindex(result.shape):
        at = {name: values[i] for (name, values), i in zip(axes.items(), entry, strict=True)}
        pm.set_data(at, model=reduced)
        start = min(previous, distance.start, key=lambda point: distance(point)[0])
        if np.isfinite(distance(start)[0]):
            previous, result[entry], _, converged = minimise(distance, start, distance.bounded)
            if not converged:
                raise ValueError(f"No minimum of the distance was found at {at}.")
    return xr.DataArray(result, coords=axes, dims=list(axes), name="distance")


def goodness_of_fit(model: pm.Model | None = None, *, level: float = 0.05) -> Fit:
    """Test whether any value of the parameters explains the summaries, by 2n·min D against χ².

    The degrees of freedom are the free statistics less the directions of the parameters that they determine.
    Each study gives up its share of those, its leverage. A study is flagged if its p-value is below ``level``
    divided by the number of studies tested. Priors are ignored, so a study with parameters of its own is
    compared only with itself.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level!r}.")
    distance = _Distance(pm.modelcontext(model))
    found = distance.minimum()
    distances, free, _ = distance.evaluate(found.point)
    leverages, rank = np.zeros(len(free)), 0
    for axis in found.axes:
        for length in _PROBE * 3.0 ** np.arange(5):  # A kink at the minimum makes the axis too short.
            above, below = (distance.evaluate(found.point + sign * length * axis)[0] - distances for sign in (1, -1))
            if not (above + below).sum() < _PROBE**2 / 2:
                break
        # A parameter that has run to its bound is flat on one side, and absorbs no degree of freedom.
        if all(_PROBE**2 / 100 < rise.sum() < np.inf for rise in (above, below)):
            leverages, rank = leverages + (above + below) / (above + below).sum(), rank + 1

    statistics, dofs = 2 * np.maximum(distances, 0), np.clip(free - leverages, 0, free).round(2)
    p_values = chi2.sf(statistics, np.where(dofs > 0, dofs, np.nan))
    flagged = p_values * np.count_nonzero(dofs) < level
    columns = {"statistic": statistics, "dof": dofs, "p_value": p_values, "flagged": flagged}
    total, dof = float(statistics.sum()), max(round(free.sum()) - rank, 0)
    table = pd.DataFrame(columns, index=distance.labels())
    return Fit(total, dof, float(chi2.sf(total, dof)), table, distance.parameters(found.point))
