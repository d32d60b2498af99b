"""The picture of a tempered path."""

from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from pm_sysinfo.core.plotting import COLOURS, PLAIN_TEXT

if TYPE_CHECKING:
    from pm_sysinfo.inference.tempered import TemperedEvidence


@mpl.rc_context(PLAIN_TEXT)
def draw_path(evidence: "TemperedEvidence") -> Figure:
    path = evidence.path.iloc[1:]  # The prior, at 0, has no place on a log axis.
    figure, (above, below) = pyplot.subplots(2, sharex=True, figsize=(6.5, 5), layout="constrained")
    above.plot(path.index, path["log_likelihood"], ".-", color=COLOURS[0])
    doubt = "" if evidence.reliable else " (unreliable)"
    above.set(ylabel="mean log likelihood", title=f"log evidence {evidence.value:.2f} ± {evidence.se:.2f}{doubt}")
    if np.ptp(path["log_likelihood"]) > 20 * (last := abs(path["log_likelihood"].iloc[-1]) + 1):
        above.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(last)))
        above.yaxis.set_major_formatter("{x:g}")
    band = path["log_z"] - 2 * path["log_z_se"], path["log_z"] + 2 * path["log_z_se"]
    below.fill_between(path.index, *band, color=COLOURS[1], alpha=0.25, linewidth=0)
    below.plot(path.index, path["log_z"], ".-", color=COLOURS[1])
    below.set(xscale="log", xlabel="inverse temperature β, from prior to posterior", ylabel="log Z so far ± 2 se")
    below.xaxis.set_major_formatter("{x:g}")
    below.xaxis.set_minor_formatter("")
    for axes in (above, below):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
