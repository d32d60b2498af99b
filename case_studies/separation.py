"""When a regressor predicts some outcomes perfectly, what can still be said of its coefficient?"""

from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import typer
from matplotlib import pyplot

from case_studies.common import Conclusion, conclude, read_columns
from models import separation


def run(out: Path, data: Path | None = None) -> Conclusion:
    """``data`` is `endometrial` from R's brglm2 (Heinze and Schemper 2002) as a CSV file. Without it, the cars."""
    table = None if data is None else read_columns(data, "NV", "PI", "EH", "HG")
    regressors, outcomes = separation.cars() if table is None else (table.drop(columns="HG"), table["HG"])
    with separation.build(regressors, outcomes) as model:
        idata = pm.sample(2000, target_accept=0.95, random_seed=1, progressbar=False)
        found = pm.find_MAP(progressbar=False, jitter=False, return_inferencedata=True, tol=1e-12)
    mode = found.posterior["beta"].to_numpy().ravel()
    draws = idata.posterior["beta"].to_numpy().reshape(-1, len(mode))
    likelihood, prior = (model.compile_logp(x, mode="FAST_COMPILE") for x in (model.observed_RVs, model.potentials))

    def along(function: Any, k: int, values: Any) -> np.ndarray:
        return np.array([function({"beta": np.where(np.arange(len(mode)) == k, x, mode)}) for x in values])

    # Along one coefficient the likelihood only rises. The prior is what turns the posterior down.
    k = int(np.argmax([along(likelihood, k, [100 * mode[k]]) for k in range(len(mode))]))
    name, (low, high) = model.coords["term"][k], np.quantile(draws[:, k], [0.025, 0.975])
    values = np.linspace(low - (high - low) / 3, high + (high - low) / 3, 200)
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.5), sharex=True, layout="constrained")
    curves = {"likelihood": along(likelihood, k, values), "Jeffreys prior": along(prior, k, values)}
    for label, curve in curves.items():
        left.plot(values, curve - curve.max(), label=label)
    left.set(xlabel=f"{name}, the rest at their mode", ylabel="log, less its greatest value")
    left.legend()
    right.hist(draws[:, k], np.linspace(values[0], values[-1], 50), density=True)
    right.axvline(mode[k], color="black")
    right.set(xlabel=f"{name}, with the mode marked", ylabel="posterior density")
    figure.savefig(out / "coefficient.png", dpi=150)
    return Conclusion(
        f"The likelihood has no maximum in the coefficient of {name!r}. Under Jeffreys' prior its mode is "
        f"{mode[k]:.3f}, which is Firth's estimate, and its 95% interval is {low:.1f} to {high:.1f}: lopsided.",
        (np.sign(mode[k]) * np.diff(curves["likelihood"]) > -1e-12).all()
        and np.sign(mode[k]) * (high + low - 2 * mode[k]) > 0.15 * (high - low)
        and idata.sample_stats["diverging"].mean() < 0.002,
    )


def main(out: Path = Path("results/studies/separation"), data: Path | None = None) -> None:
    conclude(run, out, data)


if __name__ == "__main__":
    typer.run(main)
