"""`recenter`: the same model, in charts fitted to its posterior."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pm_sysinfo.core.charts import with_transforms
from pm_sysinfo.core.progress import progress
from pm_sysinfo.manifolds.charts import CentredChart, fit_chart
from pm_sysinfo.manifolds.posterior import Posterior, spaces_of

type Charts = dict[str, CentredChart]


def needs_centre(model: pm.Model) -> list[str]:
    """The free variables whose default chart is not one-to-one."""
    return [name for name, space in spaces_of(model).items() if space.frame(space.origin) is not None]


def charts_of(model: pm.Model) -> Charts:
    """The centred charts that the model is already in."""
    return {v.name: chart for v in model.free_RVs if isinstance(chart := model.rvs_to_transforms[v], CentredChart)}


def pilot(model: pm.Model, random_seed: Any, progressbar: bool) -> xr.DataTree:
    """A short NUTS run. It only places the charts, so its faults cost speed and never correctness."""
    with progress("Finding the posterior, to centre the charts on it", progressbar):
        options = {"progressbar": False, "quiet": True, "compute_convergence_checks": False}
        return pm.sample(400, tune=300, chains=4, model=model, random_seed=random_seed, **options)


def fit_charts(model: pm.Model, idata: xr.DataTree, *, fold: bool) -> Charts:
    """A chart for each variable that needs one, and that one centre can serve.

    With ``fold``, the mass of modes that differ only in meaningless signs is moved onto one of them.
    """
    posterior, charts, rng = Posterior(idata, model), {}, np.random.default_rng(0)
    for name in needs_centre(model):
        chains = posterior.chains(name)
        space = posterior.spaces[name]
        other = partial(space.another_representative, rng=rng)
        if not np.array_equal(other(space.origin), space.origin) and not posterior.ignores(name, other):
            raise ValueError(
                f"The model depends on which array stands for {name!r}, a point of {space}. "
                "Use it only in ways that do not, or put it on a space of frames or unit vectors."
            )
        folding = posterior.folding(name, chains)
        if folding is not None:
            folded = folding.fold(chains)
            if not fold and (np.ptp(np.sign(folded * chains), axis=1) > 1).any():
                continue  # Chains pass between the mirror modes, and a seam would lie across their way.
            chains = folded
        draws = chains.reshape(-1, *chains.shape[2:])
        try:
            with np.errstate(all="raise", under="ignore"):
                charts[name] = fit_chart(space, draws, folding if fold else None)
        except (np.linalg.LinAlgError, FloatingPointError):
            raise ValueError(f"The chains did not move in {name!r}, so no chart can be fitted to them.") from None
    return charts


def in_charts(model: pm.Model, charts: Charts) -> pm.Model:
    if missing := [name for name in charts if name not in needs_centre(model)]:
        raise ValueError(f"The model has no manifold variables called {missing}.")
    return with_transforms(model, {model[name]: chart for name, chart in charts.items()})


def recenter(
    model: pm.Model | None = None,
    *,
    idata: xr.DataTree | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> pm.Model:
    """The same model, with each manifold point in a chart where its posterior is nearly a standard normal.

    The charts come from ``idata``, or else from a short pilot run. The result shares the original's variables
    and data, and starts its chains at the centres. A model with no such points is returned as it is.
    """
    model = pm.modelcontext(model)
    if not needs_centre(model):
        return model
    idata = pilot(model, random_seed, progressbar) if idata is None else idata
    return in_charts(model, fit_charts(model, idata, fold=False))
