"""`compare_inference`: how many nats each variational fit loses against the posterior."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pm_sysinfo.core.progress import progress
from pm_sysinfo.inference.advice import MOST_UNASKED, Trials
from pm_sysinfo.inference.density import Density, check_model, density_around, density_of
from pm_sysinfo.inference.energy import measure
from pm_sysinfo.inference.evidence import Evidence, evaluate_draws, log_normaliser, why_no_evidence
from pm_sysinfo.inference.marginals import Entries, Marginals
from pm_sysinfo.inference.variational import Fit, as_fit, fit_density
from pm_sysinfo.inference.verdict import Judgement, Reference, Row, judge
from pm_sysinfo.manifolds.posterior import Posterior
from pm_sysinfo.manifolds.recentring import charts_of, needs_centre, recenter

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Comparison:
    """Variational fits against MCMC.

    Attributes
    ----------
    table
        A row a fit. ``kl_gap`` is log Z − elbo = KL(fit‖posterior), and ``kl_forward`` is KL(posterior‖fit),
        in nats. ``pareto_k`` is the tail index of the importance weights. ``mean_shift`` is the largest error
        in a mean, in posterior sds, and ``sd_ratio`` the ratio of sds furthest from 1. ``verdict`` is "good",
        "not converged", "family too small" or "unreliable".
    explanations
        Each verdict in plain words.
    advice
        One sentence for each on what to do next. Any fit that it names has been tried.
    gaps
        For each finite gap, the ``nats`` (and their ``se``) that each free variable carries: the sum of the KL
        divergences of its unconstrained entries' own marginals. The last row, "(dependence)", is the rest of
        ``kl_gap``. It is negative where correlated entries count one error several times.
    log_evidence
        Its value is NaN if a prior is improper. The gaps are still right, as the constant cancels.
    """

    table: pd.DataFrame
    explanations: dict[str, str]
    log_evidence: Evidence
    idata: xr.DataTree
    fits: dict[str, Fit]
    model: pm.Model
    marginals: Marginals = field(repr=False)
    advice: dict[str, str] = field(default_factory=dict)
    gaps: dict[str, pd.DataFrame] = field(default_factory=dict)

    def __repr__(self) -> str:
        from pm_sysinfo.inference.tables import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from pm_sysinfo.inference.tables import as_html

        return as_html(self)

    def plot(self, most: int = 12, *, kind: str = "marginals") -> "Figure":
        """One of the page's pictures: "ladder", "gaps", or the ``most`` worst "marginals", "pairs" or "traces"."""
        from pm_sysinfo.inference.plots import plot

        return plot(self, kind, most)

    def to_html(self, path: str | PathLike[str], *, title: str = "Variational against MCMC") -> Path:
        """Write a page that needs no other file and no network."""
        from pm_sysinfo.inference.report import render

        page, path = render(self, title), Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
        return path


def sample_posterior(model: pm.Model, rng: np.random.Generator, progressbar: bool) -> xr.DataTree:
    """NUTS in centred charts, with four chains however few the cores, since fewer would miss more modes."""
    if len(charts_of(model)) < len(needs_centre(model)):
        model = recenter(model, random_seed=rng, progressbar=progressbar)
    return pm.sample(model=model, chains=4, random_seed=rng, progressbar=progressbar, quiet=not progressbar)


def compare_inference(
    model: pm.Model | None = None,
    *,
    fits: Mapping[str, Any] | None = None,
    idata: xr.DataTree | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Comparison:
    """Run NUTS, estimate the evidence, and measure each variational fit against them.

    Parameters
    ----------
    fits
        By label: results of `psi.fit` or of `pm.fit` with ADVI, or objects with the methods
        ``sample(draws, random_seed)`` and ``log_density(values)``. By default a mean-field and a full-rank fit are
        made; the second is left out above 200 parameters. One that fails is reported as unreliable.
    idata
        MCMC draws from this model, to use instead of running NUTS.
    """
    model, rng = check_model(model), np.random.default_rng(random_seed)
    if fits is not None and not isinstance(fits, Mapping):
        raise TypeError("fits must be a dict from labels to fits, such as {'advi': pm.fit()}.")
    given = {label: as_fit(result, model) for label, result in (fits or {}).items()}
    if idata is None:
        if not needs_centre(model):
            with progress("Compiling the model", progressbar):
                density_of(model, {}).compile()
        idata = sample_posterior(model, rng, progressbar)

    with progress("Estimating the evidence", progressbar):
        density = density_around(model, idata)
        draws, posterior = evaluate_draws(density, idata), Posterior(idata, model)
        evidence = log_normaliser(density, draws, idata, rng)
        foldings = {name: chart.folding for name, chart in density.charts.items()}
        entries = Entries(posterior, [variable.name for variable in model.free_RVs], foldings)
    usual = [family for family in ("meanfield", "fullrank") if density.size <= MOST_UNASKED[family]]
    labels, made, measured = usual if fits is None else list(given), {}, {}
    judgements: dict[str, Judgement] = {}

    @cache
    def reference_for(own: Density) -> Reference:
        its = draws if own is density else evaluate_draws(own, idata)
        return Reference(own, its, entries, evidence, Trials(own, np.median(its.points, axis=(0, 1)), rng))

    # All are measured before any is judged, so that advice can name one of them without fitting it again.
    for label in labels:
        with _noting_failure(judgements, label):
            made[label], own = given.get(label) or (fit_density(density, label, rng, progressbar), density)
            with progress(f"Measuring {label}", progressbar) as report:
                measured[label] = measure(own, made[label].distribution, rng, report), reference_for(own)
            if fits is None:
                reference_for(own).trials.found[label, False] = measured[label][0][0]
    for label in measured:
        with _noting_failure(judgements, label), progress(f"Judging {label}", progressbar) as report:
            judgements[label] = judge(made[label], *measured[label], rng, report)
    judgements = {label: judgements[label] for label in labels}

    if improper := why_no_evidence(model):
        reason = f"{improper} {evidence.reason}".strip()
        evidence = replace(evidence, value=np.nan, se=np.nan, reliable=False, reason=reason)
    shown = {label: j.draws for label, j in judgements.items() if j.draws is not None}
    return Comparison(
        pd.DataFrame([j.row for j in judgements.values()], pd.Index(list(judgements), name="fit"), Row._fields),
        {label: j.explanation for label, j in judgements.items()},
        evidence,
        idata,
        made,
        model,
        Marginals(entries.labels, entries.mcmc, shown),
        {label: j.advice for label, j in judgements.items()},
        {label: j.gaps for label, j in judgements.items() if j.gaps is not None},
    )


@contextmanager
def _noting_failure(judgements: dict[str, Judgement], label: str) -> Iterator[None]:
    """The MCMC draws are worth more than one fit."""
    try:
        yield
    except Exception as error:
        judgements[label] = Judgement(Row(), f"It failed: {error}", "Use MCMC, or mend that fault and compare again.")
