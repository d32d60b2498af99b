"""The information in reported summaries, which in general only simulation finds."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.panels import PARAMETERS
from pm_sysinfo.core.progress import Report
from pm_sysinfo.fisher.terms import Observation, Terms, closed_form
from pm_sysinfo.kl.reported import Design, ReportedRV
from pm_sysinfo.kl.variable import Studies, SummaryRV


@closed_form.register(SummaryRV)
def _refuse(op: SummaryRV, y: Observation) -> Terms:
    raise ValueError(
        f"{y.name!r} holds summaries, whose information about {y.d.moving(y.variable)} has no closed form, so there "
        "is no Fisher matrix or Jeffreys prior. psi.fisher.worth finds by simulation how many raw values a Reported "
        "is worth."
    )


def exact_root(design: Design, theta: Array, n: Array, steps: Array, reported: Array) -> Array | None:
    """R with RᵀR the information in ``theta``, if the study gives just a Normal's unrounded mean or sd, or both."""
    (family, flags), *others = design.law.kinds
    given = {label for label, flag in zip(design.columns.labels, reported, strict=True) if flag}
    normal = not others and not flags and family is not None and isinstance(family.op, pm.Normal.rv_type)
    if given and not (normal and given <= {"mean", "sd"} and not steps[:2].any()):
        return None
    root = np.zeros((2, *theta.shape))
    if given:
        mean, sd = "mean" in given, "sd" in given
        root[:, 0, PARAMETERS:] = np.diag(np.sqrt([n * mean, 2 * (mean + (n - 1) * sd)])) / theta[0, PARAMETERS + 1]
    return root


def simulated_scores(
    design: Design, parameters: list[Array], draws: int, rng: np.random.Generator, report: Report
) -> Array:
    """The gradient in ``theta`` of the log likelihood of each of many new reports of one study: (draws, j, w)."""
    theta, n, edges, steps, reported = parameters
    columns, edges = design.columns, edges[~np.isnan(edges)]
    reported, counted = np.split(reported, [len(reported) - columns.bins])
    # New data can fall outside the bins. The last of them holds its upper edge.
    edges = np.unique([-np.inf, *edges[:-1], np.nextafter(edges[-1], np.inf), np.inf] if counted.any() else [])
    columns = columns._replace(bins=len(edges[1:]))
    # A design of its own, since one remembers the studies that it has met.
    op = ReportedRV(Design(design.law, columns, Studies("one simulated report")))
    rest, rows = [n, edges, steps, np.append(reported, np.ones(columns.bins))], []
    for draw in range(draws):
        report(f"simulating {draw:,} of {draws:,}")
        rows.append(op.simulate(rng, theta, *rest))

    report("scoring")
    distinct, which = np.unique(np.nan_to_num(rows, nan=np.inf), axis=0, return_inverse=True)
    thetas: Any = pt.tensor(dtype="float64", shape=(len(distinct), *theta.shape))
    logs = op.log_likelihood(pt.as_tensor(np.where(distinct == np.inf, np.nan, distinct)), thetas, *rest)
    function = pytensor.function([thetas], [logs, pt.grad(logs.sum(), thetas)], mode="FAST_COMPILE")
    values, scores = function(np.broadcast_to(theta, thetas.type.shape))
    return np.where(np.isfinite(values)[:, None, None], scores, np.nan)[which]
