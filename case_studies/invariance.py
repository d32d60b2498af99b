"""Do N(0, θ²) for ½ < θ < 1, and the same model written with θ = sin γ, give the same answer?"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot
from scipy.integrate import trapezoid

import pm_sysinfo as psi
from case_studies.common import Conclusion, command

DATA = [0.6, -0.9, 0.4]


def posterior(theta: np.ndarray, by_angle: bool, jeffreys: bool) -> np.ndarray:
    """The density of θ, whichever parameter the model has."""
    with pm.Model() as model:
        x = pm.Uniform("x", *(np.arcsin([0.5, 1]) if by_angle else [0.5, 1]), default_transform=None)
        pm.Normal("y", 0, pm.math.sin(x) if by_angle else x, observed=DATA)
        if jeffreys:
            psi.jeffreys_prior(x)
    logp, values = model.compile_logp(mode="FAST_COMPILE"), np.arcsin(theta) if by_angle else theta
    density = np.exp([logp({"x": value}) for value in values])
    return density / trapezoid(density, values) / (np.cos(values) if by_angle else 1)


def run(out: Path) -> Conclusion:
    theta = np.sin(np.linspace(np.pi / 6, np.pi / 2, 402)[1:-1])
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
    apart = {}
    for panel, label in zip(panels, ("Jeffreys", "uniform"), strict=True):
        plain, angled = (posterior(theta, by_angle, label == "Jeffreys") for by_angle in (False, True))
        panel.plot(theta, plain, label="prior on θ")
        panel.plot(theta, angled, "--", label="prior on γ")
        panel.set(title=f"{label} prior", xlabel="θ", ylim=(0, 6))
        apart[label] = trapezoid(abs(plain - angled), theta) / 2
    panels[0].set_ylabel("posterior density")
    panels[0].legend()
    figure.savefig(out / "posteriors.png", dpi=150)
    return Conclusion(
        f"Under Jeffreys' prior the two posteriors differ by {apart['Jeffreys']:.1e} in total variation. "
        f"Under uniform priors they differ by {apart['uniform']:.2f}.",
        apart["Jeffreys"] < 1e-4 and apart["uniform"] > 0.1,
    )


if __name__ == "__main__":
    command("invariance", run)
