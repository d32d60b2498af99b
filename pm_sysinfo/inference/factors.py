"""`compare_evidence`: Bayes factors and posterior probabilities of models for the same data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import softmax

from pm_sysinfo.core.arrays import Array, current_value
from pm_sysinfo.core.roles import roles
from pm_sysinfo.inference.density import check_model
from pm_sysinfo.inference.evidence import Evidence, log_evidence, why_no_evidence


@dataclass(frozen=True, repr=False)
class ModelComparison:
    """``table`` has a row a model, the best first, and ``evidence`` each model's own estimate.

    Bayes factors are against the best model. A row is not ``reliable`` if its evidence or the best's is not, and its
    error is then NaN. So are the probabilities' errors if any row is not.
    """

    table: pd.DataFrame
    evidence: dict[str, Evidence]
    caveats: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(float_format="{:.3f}".format), *self.caveats])


def compare_evidence(
    models: Mapping[str, tuple[Any, pm.Model]],
    *,
    prior: Mapping[str, float] | None = None,
    target_se: float | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> ModelComparison:
    """From ``{label: (idata, model)}``, each model's `log_evidence`, Bayes factor and probability, with their errors.

    ``prior`` weighs the models; they are equally likely by default. Raises `ValueError` if they observe different
    data, or if one has an improper prior or a loss.
    """
    pairs = isinstance(models, Mapping) and all(isinstance(x, tuple | list) and len(x) == 2 for x in models.values())
    if not (pairs and all(isinstance(model, pm.Model) for _, model in models.values())):
        raise TypeError("models must be a dict such as {'simple': (idata, model), 'full': (other_idata, other_model)}.")
    if len(models) < 2:
        raise ValueError("At least two models are needed. For one, use log_evidence.")
    weights = pd.Series(1.0 if prior is None else dict(prior), None if prior is not None else list(models), dtype=float)
    if set(weights.index) != set(models) or not ((weights > 0) & (weights < np.inf)).all():
        raise ValueError(f"prior must give a positive weight to each of {list(models)}, but is {prior}.")
    caveats = _check_comparable({label: check_model(model) for label, (_, model) in models.items()})

    options: dict[str, Any] = {"random_seed": np.random.default_rng(random_seed), "progressbar": progressbar}
    found = {label: log_evidence(*pair, target_se=target_se, **options) for label, pair in models.items()}
    caveats += [f"{label}: {note}" for label, e in found.items() for note in (e.reason, *e.caveats) if note]
    return ModelComparison(_table(found, weights), found, tuple(caveats))


def _table(found: dict[str, Evidence], weights: pd.Series) -> pd.DataFrame:
    rows = [(e.value, e.se, e.reliable) for e in found.values()]
    table = pd.DataFrame(rows, pd.Index(list(found), name="model"), ["log_evidence", "se", "reliable"])
    table = table.sort_values("log_evidence", ascending=False, kind="stable")
    value, sound = table["log_evidence"].to_numpy(), table.pop("reliable").to_numpy()
    se = np.where(sound, table["se"], np.nan)
    probability = softmax(value + np.log(weights[table.index].to_numpy()))
    slopes = np.diag(probability) - np.outer(probability, probability)
    return table.assign(
        log_bayes_factor=value - value[0],
        log_bayes_factor_se=np.append(0.0, np.hypot(se[1:], se[0])),
        probability=probability,
        probability_se=np.sqrt((slopes**2 * se**2).sum(1)),
        reliable=sound & sound[0],
    )


def _check_comparable(models: dict[str, pm.Model]) -> list[str]:
    """Returns caveats on the comparison as a whole."""
    footings = {}
    for label, model in models.items():
        if improper := why_no_evidence(model):
            raise ValueError(f"In {label!r}: {improper}")
        if losses := [term.name for term, role in roles(model).items() if role.kind == "loss"]:
            raise ValueError(f"{label!r} has the loss {losses[0]!r}, so its normaliser is no probability of the data.")
        footings[label] = sorted(role.footing for role in roles(model).values() if role.footing)
    first, *others = models
    for label in others:
        if not _same_data(_data(models[first]), _data(models[label])):
            raise ValueError(
                f"{first!r} and {label!r} observe different data, so their evidence cannot be compared. Give both the "
                "same values in the same order and units, and put any transformation into the likelihood."
            )
        if footings[label] != footings[first]:
            one, other = (" and ".join(footings[key]) or "none" for key in (first, label))
            raise ValueError(f"The evidence is in different units: {first!r} has {one}, but {label!r} has {other}.")
    counted = {tuple(sorted({v.dtype.startswith("float") for v in model.observed_RVs})) for model in models.values()}
    mixed = "One model gives the data probabilities and another densities, which treats each value as a bin of width 1."
    return [mixed] if len(counted) > 1 else []


def _data(model: pm.Model) -> list[Array]:
    arrays = (np.array(current_value(model.rvs_to_values[variable]), float).ravel() for variable in model.observed_RVs)
    return [values[~np.isnan(values)] for values in arrays]


def _same_data(these: list[Array], those: list[Array]) -> bool:
    """Whether they match array for array, or hold the same values if they are split into variables differently."""

    def equal(a: Array, b: Array) -> bool:
        return a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=0)

    if sorted(map(len, these)) == sorted(map(len, those)):
        return all(sum(equal(a, b) for b in those) == sum(equal(a, b) for b in these) for a in these)
    return equal(*(np.sort(np.concatenate([[], *arrays])) for arrays in (these, those)))
