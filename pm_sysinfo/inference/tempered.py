"""`tempered_evidence`: log p(y) along a path from the prior to the posterior, with no use of MCMC draws."""

from dataclasses import dataclass, field
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.checks import check_count
from pm_sysinfo.core.progress import Report, progress
from pm_sysinfo.core.roles import inseparable
from pm_sysinfo.inference.density import Density, check_model, density_of
from pm_sysinfo.inference.evidence import Evidence, caveats_of, why_no_evidence
from pm_sysinfo.inference.priors import prior_points
from pm_sysinfo.inference.stepping import MOST_DENSE, Stone, Walk, plan, pool, walk
from pm_sysinfo.manifolds.charts import fit_chart
from pm_sysinfo.manifolds.posterior import spaces_of
from pm_sysinfo.manifolds.recentring import Charts, needs_centre

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TARGET_SE = 0.05
_USUAL_EVALUATIONS, _USUAL_NUMBERS = 20_000_000, 10**9
_MOST_SIZE, _PILOT, _LEAST_POPULATIONS, _LEAST_POINTS, _USUAL_POINTS, _MOST_POINTS = 1000, 600, 40, 8, 400, 1000
_MOST_NUMBERS = 2**21  # in the points that move at once
_MOST_SPREAD, _LEAST_EVENNESS, _MOST_OVERFLOW = 0.8, 0.35, 0.002
_COLUMNS = ["log_likelihood", "log_z", "log_z_se"]


@dataclass(frozen=True, kw_only=True)
class TemperedEvidence(Evidence):
    """An `Evidence` with its ``path``: for each beta, the mean log likelihood, and log Z so far with its error."""

    path: pd.DataFrame = field(repr=False, compare=False)
    populations: int
    evaluations: int  # of the log density and its gradient

    def plot(self) -> "Figure":
        """The mean log likelihood and log Z against the temperature."""
        from pm_sysinfo.inference.path_plot import draw_path

        if self.path.empty:
            raise ValueError(f"There is no path to plot. {self.reason}")
        return draw_path(self)


def tempered_evidence(
    model: pm.Model | None = None,
    *,
    target_se: float = TARGET_SE,
    max_evaluations: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> TemperedEvidence:
    """The log marginal likelihood by stepping stones: a check on `log_evidence` that shares no draws with it.

    A pilot population picks the temperatures. Independent ones then walk them, until the standard error is at most
    ``target_se`` or about ``max_evaluations`` of the log density are spent: by default 20 million, or fewer above
    50 parameters. It takes up to 1,000 parameters, with proper priors that can be drawn from. It can miss a narrow
    mode that holds almost no mass until the last temperatures.
    """
    model = check_model(model)
    check_effort(target_se, max_evaluations)
    check_prior(model)
    with progress("Tempering", progressbar) as report:
        density = density_of(model, even_charts(model))
        return temper(density, target_se, max_evaluations, np.random.default_rng(random_seed), report)


def check_effort(target_se: float, max_evaluations: int | None) -> None:
    if not target_se > 0:
        raise ValueError(f"target_se must be positive, not {target_se!r}.")
    if max_evaluations is not None:
        check_count(max_evaluations, "max_evaluations", 1)


def check_prior(model: pm.Model) -> None:
    """Raises `ValueError` unless the model has a proper prior that is apart from its likelihood."""
    if improper := why_no_evidence(model):
        raise ValueError(improper)
    if names := inseparable(model):
        raise ValueError(f"{names} share one density with the observed entries, so they have no prior of their own.")


def even_charts(model: pm.Model) -> Charts:
    """Charts that suit the uniform law on each manifold, and owe nothing to the posterior."""
    names, rng = needs_centre(model), np.random.default_rng(0)
    shapes, spaces = model.eval_rv_shapes() if names else {}, spaces_of(model)
    batches = {name: tuple(shapes[name][: -len(spaces[name].shape)]) for name in names}
    return {name: fit_chart(spaces[name], spaces[name].uniform(rng, (1000, *batches[name]))) for name in names}


def temper(
    density: Density, target_se: float, budget: int | None, rng: np.random.Generator, report: Report
) -> TemperedEvidence:
    if (size := density.size) > _MOST_SIZE:
        raise ValueError(f"The tempered path takes up to {_MOST_SIZE:,} parameters, but the model has {size:,}.")
    caveats, budget = caveats_of(density), budget or min(_USUAL_EVALUATIONS, _USUAL_NUMBERS // size)

    def failure(reason: str, spent: int) -> TemperedEvidence:
        path = pd.DataFrame(columns=_COLUMNS)
        return TemperedEvidence(np.nan, np.nan, False, reason, caveats, path=path, populations=0, evaluations=spent)

    pilot = prior_points(density, max(_PILOT, 3 * size * (size <= MOST_DENSE)), rng)
    stones = plan(density.evaluate, pilot, budget / 2, rng, report)
    cost = 2 + sum(stone.cost for stone in stones)
    spent = len(pilot) * cost
    if not stones:
        return failure(f"None of {len(pilot)} draws of the prior has a finite log likelihood and gradient.", spent)
    # Each population's log Z should vary by well under a nat, or the spread of a few would hide the skew of Z.
    # And a mode that is small on the way needs many points in all.
    wanted = min(max(4 * sum(stone.variance for stone in stones), _USUAL_POINTS), _MOST_POINTS)
    count = int(min(wanted, (budget - spent) / cost / _LEAST_POPULATIONS))
    if stones[-1].beta < 1 or count < _LEAST_POINTS:
        advice = " Raise max_evaluations." if spent >= budget / 2 or count < _LEAST_POINTS else ""
        return failure(
            f"The pilot alone took {spent:,} evaluations to reach beta = {stones[-1].beta:.2g}.{advice}", spent
        )

    walks: list[Walk] = []
    done, needed, overflow = 0, _LEAST_POPULATIONS, np.zeros(size)
    while (more := min(needed - done, int(budget - spent) // (count * cost), ceil(_MOST_NUMBERS / count / size))) > 0:
        points = prior_points(density, more * count, rng)
        overflow += (~np.isfinite(points)).sum(0)
        walks.append(walk(density.evaluate, points.reshape(more, count, size), stones, rng, report))
        done, spent = done + more, spent + more * count * cost
        whole = Walk(*map(np.concatenate, zip(*walks, strict=True)))
        if not np.isfinite(whole.log_z[:, -1]).any():
            return failure("Too few draws of the prior have a finite log likelihood.", spent)
        if done >= needed and (se := float(pool(whole.log_z[:, -1])[1])) > target_se:
            needed = ceil(done * min(4, 1.2 * (se / target_se) ** 2))

    path = _path(stones, whole)
    value, se = path["log_z"].iloc[-1], path["log_z_se"].iloc[-1]
    faults = _faults(density, whole, overflow / (done * count))
    if se > target_se:
        caveats += (f"The budget ended before the error fell to {target_se:g}. Raise max_evaluations for that.",)
    reason = " ".join(faults)
    return TemperedEvidence(
        float(value), float(se), not faults, reason, caveats, path=path, populations=done, evaluations=spent
    )


def _path(stones: list[Stone], whole: Walk) -> pd.DataFrame:
    log_z, se, shares = pool(whole.log_z)
    mean = (shares * np.where(shares > 0, whole.log_likelihood, 0)).sum(0)
    betas = pd.Index([0.0, *(stone.beta for stone in stones)], name="beta")
    return pd.DataFrame(np.column_stack([mean, log_z, se]), betas, _COLUMNS)


def _faults(density: Density, whole: Walk, overflow: Array) -> list[str]:
    ends, faults = whole.log_z[:, -1], []
    spread, shares = ends[np.isfinite(ends)].std(), pool(ends)[2]
    if overflow.max() > _MOST_OVERFLOW:
        faults.append(
            f"The prior of {density.owner(overflow.argmax())!r} is so vague that {overflow.max():.1%} of its draws "
            "overflow. They count as having no likelihood."
        )
    if spread > _MOST_SPREAD or (shares @ shares) * len(shares) > 1 / _LEAST_EVENNESS:
        faults.append("The populations disagree widely, so the error may be far larger. Raise max_evaluations.")
    return faults
