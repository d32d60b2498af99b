"""The same model in other unconstrained coordinates."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


class Unchanged(Transform):
    """No change of coordinates. Unlike having no transform, it vouches that values lie in the support."""

    name = "unchanged"

    def forward(self, value: Any, *_: Any) -> Any:
        return value

    def backward(self, value: Any, *_: Any) -> Any:
        return value.copy()

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        return pt.zeros((), dtype="float64")


def with_transforms(model: pm.Model, transforms: dict[Any, Any]) -> pm.Model:
    """A model with the same variables and data, in which these free variables have these transforms.

    PyMC's `change_value_transforms` takes neither initial values nor a transform that changes the shape.
    """
    other = pm.Model(model=None, check_bounds=model.check_bounds)
    for name, labels in model.coords.items():
        other.add_coord(name, labels, length=model.dim_lengths[name])
    for group in ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars"):
        getattr(other, group).extend(getattr(model, group))
    for name, variable in model.named_vars.items():
        other.add_named_variable(variable, model.named_vars_to_dims.get(name))
    for variable, value in model.rvs_to_values.items():
        if variable in transforms:
            other.create_value_var(variable, transform=transforms[variable], default_transform=None)
        else:
            other.rvs_to_values[variable], other.values_to_rvs[value] = value, variable
            other.rvs_to_transforms[variable] = model.rvs_to_transforms[variable]
    other.rvs_to_initial_values.update(model.rvs_to_initial_values)
    return other
