"""What the data say about one variable x: E log p(x | y) − E log p(x), both over its posterior."""

from collections.abc import Callable, Iterable
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import ancestors

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.inference.density import Density
from pm_sysinfo.inference.evidence import Draws, Evidence
from pm_sysinfo.inference.marginal_density import Logs, Pool, by_gaussian, by_integrating, by_neighbours, chain_mean
from pm_sysinfo.inference.pointwise import Compiled, split, tensor
from pm_sysinfo.inference.priors import prior_points

_MOST_NEIGHBOURLY, _LEAST_DRAWS, _MOST_INTEGRATED, _MOST_SLACK = 2, 200, 1000, 0.25
_OUTER_NUMBERS, _POOL_NUMBERS = 100_000, 2**22


class Gain(NamedTuple):
    gain: float
    se: float
    kind: str = "estimate"  # or "lower bound" or "refused"
    note: str = ""


class _RefusedError(Exception):
    pass


class VariableGains:
    def __init__(
        self, density: Density, draws: Draws, evidence: Evidence, total: Gain, rng: np.random.Generator
    ) -> None:
        self.density, self.draws, self.evidence, self.total, self.rng = density, draws, evidence, total, rng
        self.model = model = density.model
        blocks = split(np.arange(density.size), [(prod(shape),) for _, shape in density.blocks])
        self.columns = dict(zip(model.free_RVs, blocks, strict=True))
        self.parents = {term: self._reads(term.owner.inputs) for term in density.roles}

    def _reads(self, graphs: Iterable[Any]) -> set[Any]:
        return set(ancestors(graphs, self.model.basic_RVs)) & set(self.model.free_RVs)

    def _family(self, variables: set[Any]) -> set[Any]:
        """These and all that their priors depend on."""
        wider = variables.union(*(self.parents[variable] for variable in variables))
        return variables if wider == variables else self._family(wider)

    def of(self, variable: Any) -> Gain:
        if np.isnan(self.total.gain):
            return Gain(np.nan, np.nan, "refused", "The draws cannot be used.")
        heard = set().union(*(self.parents[term] for term, role in self.density.roles.items() if role.kind != "prior"))
        if heard <= {variable}:  # Then the data say nothing more about the rest.
            return self.total if heard else Gain(0.0, 0.0)
        try:
            return self._estimate(variable)
        except _RefusedError as why:
            return Gain(np.nan, np.nan, "refused", str(why))

    def _estimate(self, variable: Any) -> Gain:
        chains, draws, size = self.draws.points.shape
        if chains * draws < _LEAST_DRAWS:
            raise _RefusedError(f"It needs at least {_LEAST_DRAWS} draws.")
        held = self._held(variable)
        own = self.draws.points[..., self._places(held)]
        wanted = np.clip(_OUTER_NUMBERS // size, 250, 2000)
        thin = slice(None, None, max(1, min(chains * draws // wanted, draws // 10)))
        prior, used = self._prior(held, thin)
        if own.shape[-1] <= _MOST_NEIGHBOURLY:
            return _difference(by_neighbours(own), prior, used)
        bounds = [_difference(by_gaussian(own), prior, used)]
        if size <= _MOST_INTEGRATED:
            joint = self._joint(held, thin)
            prior = Logs(prior.values[:, thin], prior.slack) if used != thin else prior
            if joint.slack <= _MOST_SLACK:
                return _difference(Logs(joint.values, joint.slack + self.evidence.se), prior)
            if np.isfinite(joint.slack):
                bounds.append(_difference(Logs(joint.values - joint.slack, self.evidence.se), prior))
        gain, se, *_ = max(bounds, key=lambda bound: bound.gain - 2 * bound.se)
        return Gain(max(gain, 0.0), se, "lower bound", "The other variables are too many or too far from Gaussian.")

    def _held(self, variable: Any) -> list[Any]:
        """It, and for a vector the variables above it if they bear on nothing else. They add nothing to its gain."""
        above = self._family({variable}) - {variable}
        others = (term for term in self.parents if term not in above and term is not variable)
        if len(self.columns[variable]) <= _MOST_NEIGHBOURLY or any(self.parents[term] & above for term in others):
            return [variable]
        return [variable, *(v for v in self.columns if v in above)]

    def _places(self, variables: list[Any]) -> Array:
        return np.concatenate([self.columns[variable] for variable in variables])

    def _joint(self, held: list[Any], thin: slice) -> Logs:
        """log p(x, y) − log Z."""
        order = self._places([*held, *(v for v in self.columns if v not in held)])
        points, scores, back = self.draws.points[..., order], self.draws.scores[..., order], np.argsort(order)

        def log_density(x: Array) -> Array:
            return self.density.value(x[:, back]) - self.evidence.value

        return by_integrating(log_density, points, scores, len(self._places(held)), thin, self.rng)

    def _prior(self, held: list[Any], thin: slice) -> tuple[Logs, slice]:
        """log p(x), and the draws at which it was found."""
        family = self._family(set(held))
        above = [v for v in self.columns if v in family and v not in held]
        (terms, constant), columns = self._terms(held[0], family), self._places(held + above)
        points, log_density = self.draws.points[..., columns], self._function(terms, held + above)
        if not above:
            values = log_density(points.reshape(-1, len(columns))).reshape(points.shape[:2])
            return Logs(values - constant, self.density.prior_mass.se if constant else 0.0), slice(None)
        pool = Pool(self._prior_points[:, self._places(above)], self._function(above, above))
        logs = by_integrating(log_density, points, None, len(self._places(held)), thin, self.rng, pool)
        if not logs.slack <= _MOST_SLACK:
            raise _RefusedError(f"{[v.name for v in above]} could not be integrated out of its prior.")
        return logs, thin

    def _terms(self, variable: Any, family: set[Any]) -> tuple[list[Any], float]:
        """The terms whose integral over the rest of its ``family`` is its prior, and the log of their mass."""
        model, mass = self.model, self.density.prior_mass
        (value,) = model.replace_rvs_by_values([variable])
        if set(ancestors([value])) & set(model.value_vars) != {model.rvs_to_values[variable]}:
            raise _RefusedError("Its bounds depend on other variables.")
        # A potential or a cut reweights all the variables above it.
        potentials = [t for t in model.potentials if self.density.roles[t].kind == "prior"]
        reach = {t: self._family(self.parents[t]) for t in potentials}
        reach |= {model[name]: self._family({model[name]}) for name in mass.names}
        near = [term for term, reached in reach.items() if reached & family]
        if any(reach[term] | family != {variable} for term in near) or (variable in near and len(mass.names) > 1):
            raise _RefusedError(f"{[term.name for term in near]} tie its prior to other variables.")
        return [v for v in self.density.roles if v in family or v in near], mass.value if variable in near else 0.0

    def _function(self, terms: list[Any], variables: list[Any]) -> Callable[[Array], Array]:
        """The sum of these terms, given the flat coordinates of these variables."""
        model, shapes = self.model, dict(self.density.blocks)
        total: Any = sum(tensor(term).sum() for term in model.logp(terms, sum=False))
        values = [model.rvs_to_values[variable] for variable in variables]
        graph = Compiled([total[None].astype("float64")], values, [shapes[value.name] for value in values])
        return lambda points: graph.rows(points, 1)[:, 0]

    @cached_property
    def _prior_points(self) -> Array:
        try:
            return prior_points(self.density, int(np.clip(_POOL_NUMBERS // self.density.size, 500, 20_000)), self.rng)
        except ValueError as error:
            raise _RefusedError(str(error)) from None


def _difference(posterior: Logs, prior: Logs, used: slice = slice(None)) -> Gain:
    gain, se = chain_mean(posterior.values[:, used] - prior.values)
    if not np.isfinite(gain + se + posterior.slack):
        raise _RefusedError("Too many of its draws are the same, or have no density.")
    return Gain(gain, se + posterior.slack + prior.slack)
