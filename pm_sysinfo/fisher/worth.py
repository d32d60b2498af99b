"""`worth`: how many raw values a reported summary is worth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.panels import LOWER, UPPER
from pm_sysinfo.core.progress import Report, progress
from pm_sysinfo.fisher import scores
from pm_sysinfo.fisher.information import Information
from pm_sysinfo.fisher.summaries import exact_root, simulated_scores
from pm_sysinfo.fisher.terms import Observation
from pm_sysinfo.kl.reported import Design, ReportedRV

# Information below this share of the greatest is rounding, and so is a smaller squared cosine.
_NOTHING = 1e-10
_FEWEST_DRAWS = 100


def worth(
    name: str,
    variables: Any,
    model: pm.Model | None = None,
    *,
    at: Mapping[Any, Any],
    draws: int = 2000,
    random_seed: Any = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """How many raw values would estimate each parameter as well as each study's `Reported` summaries do.

    With I the information in one raw value and S that in the summaries, parameter k gets (I⁻¹)ₖₖ / (S⁻¹)ₖₖ. Each
    study stands alone. All of ``variables`` are unknown, and the model's other variables are known.

    Parameters
    ----------
    name
        Of the `Reported` variable. What matters is which summaries it has, with their n, edges and decimals.
    variables
        Free variables of the model, or their names.
    at : {name: value}
        The true values of the free variables that its distribution depends on.
    draws
        S is the variance of the score over this many simulated reports. A Normal's mean and sd need none.

    Returns
    -------
    A row for each study and each parameter that it depends on: ``n``, ``worth``, and its Monte Carlo error ``mcse``.
    The worth is 0 if the summaries cannot identify the parameter, and NaN if the raw values could not either.

    Notes
    -----
    A summary's own scatter is information too, so a Normal's mean alone is worth one value for σ, whatever n is.
    Where the likelihood is a saddlepoint density so is the score, and ``mcse`` leaves that error out.
    """
    model, name = pm.modelcontext(model), getattr(name, "name", name)
    reports = [v.name for v in model.observed_RVs if isinstance(v.owner.op, ReportedRV)]
    if name not in reports:
        raise ValueError(f"{name!r} is not a Reported variable of the model. Those are {reports}.")
    if not isinstance(draws, int | np.integer) or draws < _FEWEST_DRAWS:
        raise ValueError(f"draws must be a whole number from {_FEWEST_DRAWS} up, not {draws!r}.")
    information = Information(variables, model)
    y = next((y for y in information.observations if y.name == name), None)
    if y is None:
        raise ValueError(f"{name!r} does not depend on any of {information.names}.")
    arrays = _by_study(y, information, at)
    batch, rng = arrays[1].shape, np.random.default_rng(random_seed)
    dims = [*model.named_vars_to_dims.get(name, ()), *[None] * len(batch)][: len(batch)]
    axes = [model.coords.get(dim) or range(length) for dim, length in zip(dims, batch, strict=True)]

    rows = []
    with progress(f"Worth of {name}", progressbar) as report, np.errstate(all="ignore"):
        for entry in np.ndindex(batch):
            *parameters, jacobian = (x[entry] for x in arrays)
            study, acting = [axis[i] for axis, i in zip(axes, entry, strict=True)], np.asarray(jacobian.any((0, 1)))
            labels = [label for label, acts in zip(information.labels, acting, strict=True) if acts]
            where = f"study {', '.join(map(repr, study))} of {name!r}" if study else repr(name)

            def tell(detail: str, where: str = where) -> None:
                report(f"{where}, {detail}")

            try:
                found = _of_study(y.variable.owner.op.design, parameters, jacobian[..., acting], draws, rng, tell)
            except ValueError as error:
                raise ValueError(f"The worth of {where} for {labels} cannot be found: {error}") from None
            rows += [(*study, label, int(parameters[1]), *pair) for label, pair in zip(labels, found, strict=True)]
    keys = [*(dim or f"dim_{k}" for k, dim in enumerate(dims)), "parameter"]
    return pd.DataFrame(rows, columns=[*keys, "n", "worth", "mcse"]).set_index(keys)


def _by_study(y: Observation, information: Information, at: Mapping[Any, Any]) -> list[Array]:
    """The variable's parameters and the Jacobian of its ``theta``, each with all the studies' axes."""
    theta = y.parameters[0]
    outputs = [pt.as_tensor(y.data), *y.parameters, pt.zeros_like(theta)[..., None] + y.d(theta)]
    data, *arrays = information.function(*outputs)(information.checked(at))
    cores = [*y.variable.owner.op.ndims_params, 3]
    return [np.broadcast_to(x, data.shape[:-1] + x.shape[x.ndim - k :]) for x, k in zip(arrays, cores, strict=True)]


def _of_study(
    design: Design, parameters: list[Array], jacobian: Array, draws: int, rng: np.random.Generator, report: Report
) -> Array:
    """The worth and its error for each of the P directions of ``jacobian``: (P, 2)."""
    (theta, n, _, steps, reported), moving = parameters, np.asarray(jacobian.any(-1))
    if not moving.any():
        return np.empty((0, 2))
    if moving[:, [LOWER, UPPER]].any():
        raise ValueError("the support depends on them, so there is no Fisher information.")
    (raw,) = scores.information(design.law.families(False), theta, moving, [-np.inf, np.inf])
    raw = jacobian[moving].T @ raw[moving][:, moving] @ jacobian[moving]
    if not np.isfinite(raw).all():
        raise ValueError("the values in at are not valid, or the support depends on them.")
    if (root := exact_root(design, theta, n, steps, reported)) is not None:
        return _compare(raw, np.sqrt(len(root)) * root[:, moving] @ jacobian[moving]) * [1, 0]
    simulated = simulated_scores(design, parameters, draws, rng, report)[:, moving] @ jacobian[moving]
    if failed := (~np.isfinite(simulated).all(1)).sum():
        raise ValueError(f"the likelihood has no finite gradient at {failed} of {draws} simulated reports.")
    return _compare(raw, simulated)


def _compare(raw: Array, simulated: Array) -> Array:
    """From one raw value's information (P, P) and the summaries' scores (draws, P), the worth and its error (P, 2).

    The worth is the mean square of one combination of the scores, the efficient score. That combination minimises
    it, so to first order its own error does not matter.
    """
    scale = np.sqrt(np.where(np.diag(raw) > 0, np.diag(raw), 1))
    values, vectors = np.linalg.eigh(raw / scale / scale[:, None])
    seen = values > _NOTHING
    if not seen.any():
        return np.full((len(raw), 2), np.nan)
    # In these coordinates one raw value has unit information.
    whitening = vectors[:, seen] / np.sqrt(values[seen])
    left, roots, right = np.linalg.svd(simulated / scale @ whitening, full_matrices=False)
    told = roots**2 > _NOTHING * max(roots[0] ** 2, len(simulated))
    aims = whitening @ right[told].T / np.linalg.norm(whitening, axis=1, keepdims=True)
    weights = aims / roots[told]
    squares = (left[:, told] @ weights.T / (weights**2).sum(1)) ** 2
    found = np.column_stack([squares.mean(0), squares.std(0, ddof=1) / np.sqrt(len(squares))])
    found[(aims**2).sum(1) < 1 - _NOTHING] = 0.0
    found[(vectors[:, ~seen] ** 2).sum(1) > _NOTHING] = np.nan
    return found
