"""A comparison as one self-contained HTML page."""

import base64
import io
from typing import TYPE_CHECKING, Any

import arviz_stats
import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from pymc.pytensorf import extract_obs_data

from pm_sysinfo.core.plotting import PLAIN_TEXT
from pm_sysinfo.core.space import space_of
from pm_sysinfo.inference.plots import draw_marginals, draw_traces
from pm_sysinfo.inference.verdict import GOOD_GAP
from pm_sysinfo.manifolds.plots import draw
from pm_sysinfo.manifolds.posterior import Posterior
from pm_sysinfo.manifolds.summaries import point_summary

if TYPE_CHECKING:
    from pm_sysinfo.inference.comparison import Comparison

_MOST_MARGINALS, _MOST_ROWS, _MOST_TRACES, _MOST_DATA = 12, 30, 6, 2000


@np.errstate(invalid="ignore")  # for constant entries, such as the zeros of a Cholesky factor
def render(comparison: "Comparison", title: str) -> str:
    marginals, idata = comparison.marginals, comparison.idata
    ess = np.nan_to_num(arviz_stats.ess(np.moveaxis(marginals.mcmc, -1, 0), chain_axis=1, draw_axis=2), nan=np.inf)
    slowest = np.argsort(ess, kind="stable")
    summary = arviz_stats.summary(marginals.as_dataset(np.sort(slowest[:_MOST_ROWS])), round_to="none")
    summary.index = [marginals.labels[int(position)] for position in summary.index]
    with mpl.rc_context(PLAIN_TEXT):
        overlays = _png(draw_marginals(Figure(), marginals, _MOST_MARGINALS))
        traces = _png(draw_traces(marginals, np.sort(slowest[:_MOST_TRACES])))
        posterior = Posterior(idata, comparison.model)
        names = list(posterior.spaces)[:_MOST_TRACES]
        geometry = {name: _png(draw(Figure(), posterior, name, _data_on(posterior, name))) for name in names}
    points = [row for name in names for row in point_summary(posterior, name).iterrows()][:_MOST_ROWS]

    stats: Any = idata["sample_stats"] if "sample_stats" in idata.children else {}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pm_sysinfo.inference", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = _number
    return environment.get_template("report.html").render(
        title=title,
        comparison=comparison,
        good_gap=GOOD_GAP,
        summary=summary,
        shape=marginals.mcmc.shape,
        divergences=int(stats["diverging"].sum()) if "diverging" in stats else None,
        marginals=overlays,
        traces=traces,
        geometry=geometry,
        points=points,
        most_marginals=_MOST_MARGINALS,
    )


def _data_on(posterior: Posterior, name: str) -> Any:
    """Some of the observed points that lie on the same space as this variable, if there are any."""
    model, space = posterior.model, posterior.spaces[name]
    assert model is not None
    data = [extract_obs_data(model.rvs_to_values[v]) for v in model.observed_RVs if space_of(v) == space]
    if not data:
        return None
    points = np.concatenate([x.reshape(-1, *space.shape) for x in data])
    return points[:: 1 + len(points) // _MOST_DATA]


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _number(value: float, spec: str) -> str:
    if np.isnan(value):
        return "–"
    return format(value, spec if abs(value) < 1e7 else ".2e").replace("inf", "∞")
