"""`GibbsLoss`: a generalised posterior from any loss (Bissiri, Holmes and Walker 2016)."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.utils import CheckParameterValue

from pm_sysinfo.core.arrays import Tensor, as_tensor, current_value, is_symbolic
from pm_sysinfo.core.checks import check_nonnegative
from pm_sysinfo.core.held import Identity
from pm_sysinfo.core.roles import Role, role_of_potential

_CAVEAT = "The loss {name} counts as data, but is no likelihood: the normaliser is not a probability of any data."


class Loss(Identity):
    """Marks a potential as a loss."""


def GibbsLoss(name: str, energy: Any, beta: Any = 1, *, model: pm.Model | None = None) -> Any:
    """Multiply the model's density by exp(−beta · energy). Returns the potential, which reports count as data.

    The posterior then minimises KL(q‖prior) + beta · E_q energy. It is calibrated only if ``beta`` suits the loss.

    Parameters
    ----------
    energy
        The loss, as an expression of the model's variables. An array of losses is summed.
    beta
        The inverse temperature: a number that is not negative, or a `pm.Data` that holds one.
    """
    model = pm.modelcontext(model)
    energy, beta = _plain(energy, f"The energy of {name!r}"), _plain(beta, f"The beta of {name!r}")
    _check_beta(beta, name)
    if not is_symbolic(energy):
        raise ValueError(f"The energy of {name!r} must be an expression of the model's variables, not a number.")
    term = pt.mul(beta, -energy.sum())
    if is_symbolic(beta):  # `pm.set_data` can change it.
        term = check_parameters(term, beta >= 0, msg=f"the beta of {name!r} >= 0", can_be_replaced_by_ninf=False)
    return pm.Potential(name, Loss()(term), model=model)


def _plain(value: Any, name: str) -> Tensor:
    return as_tensor(pt.as_tensor(value, allow_xtensor_conversion=True) if is_symbolic(value) else value, name)


def _check_beta(beta: Tensor, name: str) -> None:
    if beta.ndim:
        raise ValueError(f"The beta of {name!r} must be one number. Put the weights of single losses in the energy.")
    if current_value(beta) is None:
        raise ValueError(
            f"The beta of {name!r} must be fixed, not random: a loss has no normaliser, so nothing could inform it."
        )
    check_nonnegative(beta, f"The beta of {name!r}")


@role_of_potential.register(Loss)
def _role(op: Loss, potential: Any, model: pm.Model) -> Role:
    node = potential.owner.inputs[0].owner
    if isinstance(node.op, CheckParameterValue):
        _check_beta(node.inputs[0].owner.inputs[0], potential.name)
    return Role("loss", caveat=_CAVEAT)
