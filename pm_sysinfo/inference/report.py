"""A comparison as one self-contained HTML page."""

import base64
import io
import warnings
from typing import TYPE_CHECKING, Any

import arviz_stats
import jinja2
import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pymc.pytensorf import extract_obs_data

from pm_sysinfo.core.space import space_of
from pm_sysinfo.inference.advice import GOOD_GAP
from pm_sysinfo.inference.marginals import Marginals
from pm_sysinfo.inference.overlays import POSTERIOR_COLOUR, line_of
from pm_sysinfo.inference.plots import STYLE, Panel, panels
from pm_sysinfo.inference.tables import cells, estimate, html_table, number, plain
from pm_sysinfo.manifolds.plots import draw
from pm_sysinfo.manifolds.posterior import Posterior
from pm_sysinfo.manifolds.summaries import point_summary

if TYPE_CHECKING:
    from pm_sysinfo.inference.comparison import Comparison

_MOST_PANELS = {"ladder": 1, "gaps": 1, "marginals": 12, "pairs": 6, "traces": 6}
_MOST_ROWS, _MOST_SPACES, _MOST_DATA = 20, 6, 2000
_FORMATS = {"radius95": ".3g", "r_hat": ".3f", "ess_bulk": ".0f", "ess_tail": ".0f", "mcse_mean": ".2g"}
# The browser sets the pictures' text, so it can be in any script.
_SVG: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "", "savefig.bbox": "standard"}


@np.errstate(invalid="ignore", divide="ignore")  # for chains that did not move
def render(comparison: "Comparison", title: str) -> str:
    idata, posterior = comparison.idata, Posterior(comparison.idata, comparison.model)
    names = list(posterior.spaces)[:_MOST_SPACES]
    with mpl.style.context(["default", STYLE, _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        pictures = {
            kind: [(panel.description, _picture(panel)) for panel in panels(comparison, kind, most)]
            for kind, most in _MOST_PANELS.items()
        }
        geometry = [
            (f"The posterior of {name}", _address(draw(Figure(), posterior, name, _data_on(posterior, name)), "png"))
            for name in names
        ]
    points = [point_summary(posterior, name)[["radius95", "ess_bulk", "r_hat"]] for name in names]

    stats: Any = idata["sample_stats"] if "sample_stats" in idata.children else {}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pm_sysinfo.inference", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("report.html").render(
        title=title,
        comparison=comparison,
        estimate=estimate,
        good_gap=GOOD_GAP,
        table=html_table(cells(comparison)),
        pictures=pictures,
        lines={label: line_of(comparison, label) for label in comparison.marginals.fits},
        posterior_colour=POSTERIOR_COLOUR,
        geometry=geometry,
        points=_table(pd.concat(points).iloc[:_MOST_ROWS], "point") if points else None,
        summary=_table(_summary(comparison.marginals), "parameter"),
        most_rows=_MOST_ROWS,
        shape=comparison.marginals.mcmc.shape,
        divergences=int(stats["diverging"].sum()) if "diverging" in stats else None,
    )


def _summary(marginals: Marginals) -> pd.DataFrame:
    positions = np.sort(marginals.slowest(_MOST_ROWS))
    summary = arviz_stats.summary(marginals.as_dataset(positions), round_to="none", ci_prob=0.89, ci_kind="eti")
    summary.index = [marginals.labels[position] for position in positions]
    return summary[["r_hat", "ess_bulk", "ess_tail", "mean", "sd", "eti89_lb", "eti89_ub", "mcse_mean"]]


def _table(values: pd.DataFrame, heading: str) -> str:
    text = {name: [number(x, _FORMATS.get(str(name), ".4g")) for x in column] for name, column in values.items()}
    return html_table(pd.DataFrame(text, pd.Index([plain(label) for label in values.index], name=heading)))


def _data_on(posterior: Posterior, name: str) -> Any:
    """Some of the observed points that lie on the same space as this variable, if there are any."""
    model, space = posterior.model, posterior.spaces[name]
    assert model is not None
    data = [extract_obs_data(model.rvs_to_values[v]) for v in model.observed_RVs if space_of(v) == space]
    if not data:
        return None
    points = np.concatenate([x.reshape(-1, *space.shape) for x in data])
    return points[:: 1 + len(points) // _MOST_DATA]


def _picture(panel: Panel) -> str:
    figure = Figure(panel.inches, layout="constrained")
    panel.draw(figure.add_subplot())
    return _address(figure, "svg")


def _address(figure: Figure, form: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=form, dpi=150, metadata={"Date": None})
    return f"data:image/{'svg+xml' if form == 'svg' else form};base64,{base64.b64encode(buffer.getvalue()).decode()}"
