"""Smoothed and forecast paths of a linear system, split by term."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.statespace.covariates import Covariate
from pm_sysinfo.statespace.diffuse import NEGLIGIBLE
from pm_sysinfo.statespace.fitted import Fitted
from pm_sysinfo.statespace.lineup import Share
from pm_sysinfo.statespace.markers import marked
from pm_sysinfo.statespace.simulate import draw_path, normals_per_step
from pm_sysinfo.statespace.system import CORE_AXES, TIMED, Arrays, Part

DIMS = {"states": ("time", "state"), "components": ("time", "component", "series"), "signal": ("time", "series")}


class Path(NamedTuple):
    """A chunk of draws, as `draw_path` gives them, and any results of the caller's own."""

    states: Array
    undetermined: Array
    observe: Callable[[Array], dict[str, Array]] | None = None  # from the signal to more results


def state_names(parts: tuple[Part, ...]) -> list[str] | None:
    return None if any(part.states is None for part in parts) else [x for part in parts for x in part.states or ()]


def system_graphs(fitted: Fitted) -> list[Any]:
    """The `Arrays` and the diffuse mask, which are the first parameters. Checks that they cover any future."""
    for name, graph, core in zip(TIMED, fitted.parameters, CORE_AXES, strict=False):
        fitted.check_covers(graph, name, core)
    return fitted.parameters[:9]


def split_paths(
    fitted: Fitted, draw: Callable[..., Path], *graphs: Any, cores: tuple[int, ...] = (), **attrs: Any
) -> xr.Dataset:
    """Label the paths of ``draw(arrays, diffuse, *values of graphs)``, and split their signal by the op's ``parts``."""
    system, parts, blockers = system_graphs(fitted), fitted.op.parts, fitted.model.basic_RVs
    if (names := state_names(parts)) is None:
        raise ValueError("The number of states of some term was not known when it was built. Give it state_names.")
    shares = {label.name: x for label, x in marked([system[5]], Share, blockers)}
    ends = np.cumsum([len(part.states) for part in parts])
    own = {part.name: slice(end - len(part.states), end) for part, end in zip(parts, ends, strict=True)}
    own = {name: states for name, states in own.items() if states.stop > states.start or name in shares}
    absent = {name: _absent(fitted, name, [system[1], system[5]]) for name in own}

    def one_chunk(*values: Array) -> dict[str, Array]:
        arrays, offsets = Arrays(*values[:8]), dict(zip(shares, values[9:], strict=False))
        path = draw(arrays, values[8][(0,) * (values[8].ndim - 1)], *values[9 + len(shares) :])
        *leading, steps, _ = path.states.shape
        components = np.empty((*leading, steps, len(own), fitted.data.shape[-1]))
        signal, lost = np.zeros((*leading, steps, fitted.data.shape[-1])), path.undetermined.any()
        for k, (name, states) in enumerate(own.items()):
            loadings = arrays.observation[..., states]
            effect = np.einsum("...pm,...m->...p", loadings, path.states[..., states]) + offsets.get(name, 0)
            signal += (effect := effect + absent[name])
            components[..., k, :] = effect + _reach(loadings, path.undetermined[..., states]) if lost else effect
        signal += _reach(arrays.observation, path.undetermined) if lost else 0
        states_drawn = np.where(path.undetermined != 0, np.nan, path.states) if lost else path.states
        more = path.observe(signal) if path.observe else {}
        return {"states": states_drawn, "components": components, "signal": signal} | more

    shown = [fitted.name] if fitted.horizon else ["signal", "components"] if len(own) > 1 else ["signal"]
    return fitted.dataset(
        one_chunk,
        *system,
        *shares.values(),
        *graphs,
        cores=(*CORE_AXES, 1, *[2] * len(shares), *cores),
        dims={fitted.name: DIMS["signal"]} | DIMS,
        coords={"state": names, "component": list(own)},
        **{"shown": shown} | attrs,
    )


def _reach(loadings: Array, undetermined: Array) -> Array:
    """NaN for each series that the undetermined direction moves, and 0 for the others."""
    terms = loadings * undetermined[..., None, :]
    return np.where(np.abs(terms.sum(-1)) > NEGLIGIBLE * np.abs(terms).sum(-1), np.nan, 0.0)


def _absent(fitted: Fitted, term: str, graphs: list[Any]) -> Any:
    """NaN at the steps for which this term's regressors were not given, and 0 at the others."""
    for label, _ in marked(graphs, Covariate, fitted.model.basic_RVs):
        if label.term == term and not label.table.of_state and label.absent is not None:
            absent = label.absent & fitted.layout.is_past(fitted.horizon)
            absent = np.pad(absent, [(0, 0)] * (absent.ndim - 1) + [(0, fitted.horizon)])
            return np.where(absent, np.nan, 0.0)[..., None]
    return 0.0


def linear_paths(op: Any, fitted: Fitted, rng: np.random.Generator) -> xr.Dataset:
    """Exact draws for a `StateSpace`. A forecast is the smoothed path through gaps at the end."""

    def draw(arrays: Arrays, diffuse: Array) -> Path:
        normals = rng.standard_normal((len(arrays.transition), *fitted.data.shape[:-1], normals_per_step(arrays)))
        states, undetermined, offset = draw_path(arrays, fitted.data, diffuse, normals, op.fixed)
        fitted.check_valid(~np.isnan(states))
        noise = offset - arrays.observation_offset
        return Path(states, undetermined, (lambda signal: {fitted.name: signal + noise}) if fitted.horizon else None)

    return split_paths(fitted, draw)
