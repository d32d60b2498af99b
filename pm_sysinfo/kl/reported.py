"""`Reported`: the summaries that papers give of their data, as a PyMC distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import convert_dims

from pm_sysinfo.core.arrays import Array, Tensor, backend, current_shape, current_value
from pm_sysinfo.core.checks import broadcasts_to
from pm_sysinfo.core.gaps import as_observed, with_gaps
from pm_sysinfo.core.law import Law, read_law
from pm_sysinfo.core.op import apply
from pm_sysinfo.core.roles import Role, role_of
from pm_sysinfo.kl import order
from pm_sysinfo.kl.closed import closed_form, has_closed_form
from pm_sysinfo.kl.moments import Head, of_moments
from pm_sysinfo.kl.plans import plan_distance, plan_likelihood
from pm_sysinfo.kl.ranks import Domain, Study
from pm_sysinfo.kl.table import Columns, Table, read_table
from pm_sysinfo.kl.variable import Studies, SummaryRV, prepared, sample_size


@dataclass(eq=False)
class Design:
    """What is fixed about a `Reported`. It is ``exact`` until it meets a study that needs an approximation."""

    law: Law
    columns: Columns
    studies: Studies = field(default_factory=lambda: Studies("Reported"))
    exact: bool = True

    def _each(self, plan: Callable[[Study], Sequence[Any]], *arrays: Array) -> list[Array]:
        if arrays[0].shape[-1:] != (len(self.columns.labels),):
            raise ValueError(
                f"The last axis of the value must be {self.columns.labels}, not of shape {arrays[0].shape}."
            )
        return self.studies.each(plan.__name__, lambda *row: plan(self.columns.study(*row)), arrays, (1, 0, 1, 1))

    @property
    def _domain(self) -> Domain:
        return Domain(self.law.discrete, self.law.support, self.law.atoms)

    def _likelihood(self, study: Study) -> Sequence[Any]:
        """The inputs of the order kernel, of the moment kernel, and of the closed form."""
        plan = plan_likelihood(study, self._domain)
        if not len(study.values) and not len(study.counts) and has_closed_form(self.law, plan.head):
            return np.zeros(1), Head(), plan.cuts, [plan.head.mean + 0 * study.mean, study.sd]
        self.exact &= plan.exact
        return plan.order, plan.head, plan.cuts, [np.nan, np.nan]

    def for_likelihood(self, *arrays: Array) -> list[Array]:
        ordered, *rest = self._each(self._likelihood, *arrays)
        return [np.nan_to_num(ordered, posinf=np.inf, neginf=-np.inf), *rest]

    def _distance(self, study: Study) -> Sequence[Any]:
        return plan_distance(study, self._domain)

    def for_distance(self, *arrays: Array) -> list[Array]:
        return self._each(self._distance, *arrays)


class ReportedRV(SummaryRV):
    """Its parameters are the law's ``theta``, a `Table`'s n, edges and steps, and which summaries are reported."""

    name = "reported"
    signature = "(j,w),(),(e),(s),(c)->(c)"
    _print_name = ("Reported", "\\operatorname{Reported}")
    design: Design

    def length(self) -> int:
        return len(self.design.columns.labels)

    def simulate(self, rng: np.random.Generator, *parameters: Array) -> Array:
        theta, n, edges, steps, reported = parameters
        row = self.design.columns.summarise(self.design.law.draw(rng, theta, sample_size(n)), edges, steps)
        return np.where(reported, row, np.nan)

    def log_likelihood(self, value: Tensor, *parameters: Tensor) -> Tensor:
        law, (theta, n, edges, steps, _) = self.design.law, parameters
        batch = max(value.ndim - 1, n.ndim)
        arrays = prepared(self.design.for_likelihood, [batch + k for k in (1, 1, 2, 1)], value, n, edges, steps)
        ordered, head, cuts, sums = arrays
        # Data that can never change need only the kernels that they use, and each takes seconds to compile.
        fixed = all(x.owner is None for x in arrays)
        total = pt.zeros_like(theta[..., 0, 0] + head[..., 0])
        if not fixed or current_value(ordered).any():  # type: ignore[union-attr]
            total += apply(order.log_likelihood, law.families(True), theta, ordered)[0]
        if not fixed or current_value(head).any():  # type: ignore[union-attr]
            total += apply(of_moments, law.families(True), theta, head, cuts, 1)[0]
        if not fixed or np.isfinite(current_value(sums)).any():  # type: ignore[arg-type]
            total += closed_form(law, theta, n, sums[..., 0], sums[..., 1])
        return total

    def distance(self, value: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        theta, n, edges, steps, _ = parameters
        batch = max(value.ndim - 1, n.ndim)
        head, cuts, count = prepared(self.design.for_distance, [batch + 1, batch + 2, batch], value, n, edges, steps)
        return -apply(of_moments, self.design.law.families(True), theta, head, cuts, 0)[0], count


class Reported(Continuous):
    """Summaries of n independent values from ``dist``, when the values are not known.

    Give any subset. Each argument is a number or has an entry for each study, with NaN for what a study does not
    report. The variable is observed, and is shaped (studies..., summaries).

    Parameters
    ----------
    dist
        Any scalar ``.dist()``. Its batch axes are studies.
    n
        The number of values. A histogram's total will do.
    mean, sd
        The sd divides by n − 1.
    quantiles : {probability: value}
        Interpolated as NumPy and R do by default.
    minimum, maximum
    edges, counts
        A histogram as `numpy.histogram` gives it. Outer edges may be infinite.
    decimals : int, or a dict of them for "mean", "sd" and "quantiles"
        How far the summaries were rounded, which makes each an interval. The extremes count as quantiles. Without
        it, a study whose quantiles tie under a continuous ``dist`` is taken as rounded to the digits that they have.

    Notes
    -----
    Quantiles, extremes and histograms have their exact likelihood. So have the mean and sd of a Normal, and the mean
    alone of the usual families that are closed under sums. Other means and sds have a saddlepoint density.
    """

    rv_type = ReportedRV
    rv_op = ReportedRV.create

    def __new__(
        cls,
        name: str,
        dist: Any,
        *,
        n: Any = None,
        mean: Any = None,
        sd: Any = None,
        quantiles: Any = None,
        minimum: Any = None,
        maximum: Any = None,
        edges: Any = None,
        counts: Any = None,
        decimals: Any = None,
        dims: Any = None,
    ) -> Any:
        model, (law, theta) = pm.modelcontext(None), read_law(dist)
        table = read_table(n, mean, sd, quantiles, minimum, maximum, edges, counts, decimals)
        batch = current_shape(table.values)[:-1]
        if not broadcasts_to(current_shape(theta)[:-2], batch):
            raise ValueError(f"dist has the shape {current_shape(theta)[:-2]}, but the studies have the shape {batch}.")
        dims, coords = _label(model, model.name_for(name), convert_dims(dims), batch, table)
        studies = Studies(model.name_for(name), [coords.get(dim) or model.coords[dim] or () for dim in dims[:-1]])
        design = Design(law, table.columns, studies)
        design.for_likelihood(*map(current_value, (table.values, table.n, table.edges, table.steps)))  # type: ignore[arg-type]
        values = with_gaps(table.values, name)
        model.add_coords(coords)
        size = tuple(values.shape)[:-1]
        return super().__new__(
            cls, name, dist, observed=as_observed(values), dims=dims, size=size, _read=(design, theta, table)
        )

    @classmethod
    def dist(cls, dist: Any, *, size: Any = None, shape: Any = None, _read: Any = None, **summaries: Any) -> Any:
        """Takes the same summaries, but uses only which of them are given."""
        if _read is None:
            (law, theta), table = read_law(dist), read_table(**summaries)
            _read = Design(law, table.columns), theta, table
        design, theta, table = _read
        xp = backend(table.values)
        parameters = [theta, table.n, table.edges, table.steps, 1.0 - xp.isnan(table.values)]
        return super().dist(parameters, design=design, size=size, shape=shape)


def _label(model: pm.Model, name: str, dims: Any, batch: Any, table: Table) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The variable's dims, and the coordinates that the model still needs for them."""
    if dims is None:
        dims = [f"{name}_study"] if len(batch) == 1 else [f"{name}_dim_{k}" for k in range(len(batch))]
    if len(dims) not in (len(batch), len(batch) + 1):
        raise ValueError(f"dims must name the {len(batch)} axes of the studies, but is {dims}.")
    dims, coords = (*dims, f"{name}_summary")[: len(batch) + 1], {}
    own = table.studies is not None and len(batch) == 1 and table.studies.is_unique and table.studies.nlevels == 1
    for dim, labels in zip(dims, [*([table.studies] if own else map(range, batch)), table.columns.labels], strict=True):
        if dim not in model.dim_lengths:
            coords[dim] = tuple(labels)
        elif (length := current_value(model.dim_lengths[dim])) != len(labels):
            raise ValueError(f"The dimension {dim!r} has length {length}, but {name} has {len(labels)} there.")
    return dims, coords


@role_of.register(ReportedRV)
def _role(op: ReportedRV, usual: Role) -> Role:
    return replace(usual, exact=op.design.exact)
