"""Make `pm.Mixture` of distributions on one space a distribution on that space."""

from typing import Any

from pymc.distributions.distribution import _support_point, support_point
from pymc.distributions.mixture import MixtureRV, mixture_default_transform, mixture_support_point
from pymc.distributions.transforms import _default_transform

from pm_sysinfo.core.space import Space, space_drawn_by, space_of
from pm_sysinfo.manifolds.charts import as_any_start


def _init(self: MixtureRV, *args: Any, extended_signature: str, **kwargs: Any) -> None:
    """PyMC 6.5 garbles the signature of a mixture over a batch of matrix-valued components, and then rejects it."""
    signature = extended_signature.replace("(s,0,,,s,1,w)", "(w,s0,s1)")
    super(MixtureRV, self).__init__(*args, extended_signature=signature, **kwargs)


MixtureRV.__init__ = _init


@space_drawn_by.register(MixtureRV)
def _mixture_space(op: MixtureRV, variable: Any) -> Space | None:
    spaces = {space_of(component) for component in variable.owner.inputs[2:]}
    return spaces.pop() if len(spaces) == 1 else None


@_default_transform.register(MixtureRV)
def _mixture_chart(op: MixtureRV, variable: Any) -> Any:
    """PyMC would drop a chart that it does not know, with only a warning."""
    space = space_of(variable)
    return mixture_default_transform(op, variable) if space is None else space.chart()


@_support_point.register(MixtureRV)
def _mixture_typical(op: MixtureRV, variable: Any, rng: Any, weights: Any, *components: Any) -> Any:
    """PyMC's is the average of the components', which is off the space."""
    if (space := space_of(variable)) is None:
        return mixture_support_point(op, variable, rng, weights, *components)
    first = support_point(components[0])
    return as_any_start(first if len(components) > 1 else first[(..., 0) + (slice(None),) * len(space.shape)])
