"""The pictures of a comparison, as panels: `Comparison.plot` puts them in a grid, and the page lets them flow."""

from collections.abc import Callable
from functools import partial
from math import ceil
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pm_sysinfo.core.plotting import PLAIN_TEXT
from pm_sysinfo.inference.ladder import draw_gap, draw_ladder
from pm_sysinfo.inference.overlays import POSTERIOR_COLOUR, draw_marginal, draw_pair, draw_trace, line_of
from pm_sysinfo.inference.tables import plain

if TYPE_CHECKING:
    from pm_sysinfo.inference.comparison import Comparison

STYLE: dict[Any, Any] = PLAIN_TEXT | {
    "axes.titlesize": "medium",
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-3, 5),
}
_KINDS = ("ladder", "gaps", "marginals", "pairs", "traces")
_MOST_PANELS = 120


class Panel(NamedTuple):
    draw: Callable[[Axes], None]
    inches: tuple[float, float]
    description: str


def panels(comparison: "Comparison", kind: str, most: int) -> list[Panel]:
    """One kind of picture. ``most`` limits the entries or pairs shown."""
    marginals, labels = comparison.marginals, comparison.marginals.labels

    def panel(draw: Callable[..., None], inches: tuple[float, float], description: str, **what: Any) -> Panel:
        return Panel(partial(draw, comparison=comparison, **what), inches, description)

    match kind:
        case "ladder":
            return [panel(draw_ladder, (4.4, max(3.2, 0.68 * (len(comparison.table) + 1))), "Each ELBO below log Z")]
        case "gaps":
            tall = 1 + 0.24 * min(7, max(map(len, comparison.gaps.values()), default=0))
            return [panel(draw_gap, (3.6, tall), f"The gap of {label}", label=label) for label in comparison.gaps]
        case "marginals":
            return [
                panel(draw_marginal, (2.15, 1.8), f"Densities of {labels[k]}", entry=k) for k in marginals.worst(most)
            ]
        case "pairs":
            return [
                panel(draw_pair, (3.3, 2.9), f"{labels[j]} against {labels[i]}", first=i, second=j)
                for i, j in marginals.worst_pairs(most)
            ]
        case "traces":
            return [panel(draw_trace, (3.6, 1.7), f"Traces of {labels[k]}", entry=k) for k in marginals.slowest(most)]
    raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}.")


@mpl.rc_context(STYLE)
def plot(comparison: "Comparison", kind: str, most: int) -> Figure:
    from matplotlib import pyplot

    if not isinstance(most, Integral) or not 1 <= most <= _MOST_PANELS:
        raise ValueError(f"most must be from 1 to {_MOST_PANELS}, not {most!r}. Choose a picture with kind=.")
    if not (chosen := panels(comparison, kind, most)):
        raise ValueError("A pair needs two parameters." if kind == "pairs" else "No fit has a finite gap to divide.")
    columns = min(len(chosen), 4 if kind == "marginals" else 3)
    rows, (wide, tall) = ceil(len(chosen) / columns), chosen[0].inches
    figure = pyplot.figure(figsize=(max(5.5, wide * columns), tall * rows + 0.5), layout="constrained")
    for place, panel in enumerate(chosen):
        panel.draw(figure.add_subplot(rows, columns, place + 1))
    if kind in ("marginals", "pairs"):
        fits = comparison.marginals.fits
        handles = [Line2D([], [], color=POSTERIOR_COLOUR, linewidth=7)]
        handles += [Line2D([], [], **line_of(comparison, label)) for label in fits]
        names = ["MCMC", *(plain(label, 22) for label in fits)]
        figure.legend(handles, names, loc="outside upper center", ncols=max(3, columns + 1), frameon=False)
    return figure
