"""Checks of a hidden Markov model's arguments, against each other and against the data."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import walk
from pytensor.tensor.random.op import RNGConsumerOp

from pm_sysinfo.core.arrays import Shape, Tensor, as_tensor, current_shape, current_value
from pm_sysinfo.core.checks import broadcasts_to, check_nonnegative, first_index, fits
from pm_sysinfo.statespace.hmm.chain import Chain
from pm_sysinfo.statespace.hmm.kernels import TOLERANCE
from pm_sysinfo.statespace.hmm.stationary import stationary_law


def read_laws(initial: Any, transition: Any) -> tuple[Tensor | None, Tensor]:
    """Both checked, the transition with an axis of time. The initial law is None if it is the stationary one."""
    transition = as_tensor(transition, "transition")
    shape = current_shape(transition)
    if len(shape) < 2 or not shape[-1] or not fits(shape[-2:-1], shape[-1:]):
        raise ValueError(f"transition must be (..., states, states), with the states known, but has shape {shape}.")
    _check_probabilities(transition, "transition")
    if transition.ndim == 2:
        transition = transition[None]
    elif shape[-3] == 1:
        transition = pt.specify_broadcastable(transition, transition.ndim - 3)
    if isinstance(initial, str):
        if initial != "stationary":
            raise ValueError(f"initial must be probabilities or 'stationary', not {initial!r}.")
        if (numbers := current_value(transition)) is not None and np.isnan(stationary_law(numbers[..., 0, :, :])).any():
            raise ValueError(
                "The transition has several stationary laws, as some states cannot reach each other. "
                "Give initial as probabilities."
            )
        return None, transition
    initial = as_tensor(initial, "initial")
    if not fits(current_shape(initial)[-1:], shape[-1:]):
        raise ValueError(f"initial must have {shape[-1]} states on its last axis, but is {current_shape(initial)}.")
    _check_probabilities(initial, "initial")
    return initial, transition


def _check_probabilities(value: Tensor, name: str) -> None:
    check_nonnegative(value, name)
    if (numbers := current_value(value)) is not None and (bad := abs(numbers.sum(-1) - 1) > TOLERANCE).any():
        total = numbers.sum(-1)[bad][0]
        raise ValueError(f"{name} must sum to 1 along its last axis, but sums to {total:.7g}{first_index(bad)}.")


def check_shapes(chain: Chain, leading: tuple[Shape, ...], emission: Shape, shape: Shape) -> bool:
    """The result says whether the emission is ``by_row``.

    ``leading`` has the axes (..., time) of the initial law, the transition and the emission. The shapes of
    the ``emission`` and the value end in an axis of series.
    """
    (*batch, rows, series), layout = shape, chain.layout
    if not fits(emission[-1:], (series,)):
        raise ValueError(
            f"The emission is for {emission[-1]} series, but the data have {series}. Data are (time,) or "
            "(..., time, series). A panel is a dict of series, such as dict(frame), or an array (unit, time, 1)."
        )
    if not fits(emission[-2:-1], (chain.states,)):
        raise ValueError(
            f"The emission's last batch axis must be the {chain.states} states, but it has {emission[:-1]}."
        )
    if not broadcasts_to(leading[0][:-1], tuple(batch)):
        raise ValueError(
            f"initial has the leading axes {leading[0][:-1]}, but the data have {tuple(batch)} before time."
        )

    steps = rows if layout.steps is None else len(layout.rows)
    for name, axes in zip(["transition", "The emission"], leading[1:], strict=True):
        if not (broadcasts_to(axes, (*batch, rows)) or broadcasts_to(axes, (*batch, steps))):
            raise ValueError(
                f"{name} has the axes {axes} before its states, which must broadcast to {(*batch, rows)}. The last "
                "is time: where it differs only between units, add an axis of length 1 for time, as in x[:, None]."
            )
        if len(axes) == 1 and batch and axes[0] == batch[-1] not in (1, None):
            raise ValueError(
                f"{name} has one axis before its states, which could be time or units, as both have length "
                f"{batch[-1]}. Write x[None] if it is time, and x[:, None] if it is units."
            )
    length = (1, *leading[2])[-1]
    if layout.steps is None or length == 1:
        return layout.is_staggered and length != 1
    if length == rows and chain.emission.order:
        raise ValueError("An emission with lags that also varies in time needs rows in order, with none left out.")
    return length == rows


def check_covariates(graphs: list[Any]) -> None:
    """A NaN in the emission's parameters would spread to the gradient, even from a step without data."""

    def parts(x: Any) -> list[Any]:
        numbers = current_value(x) if isinstance(x.type, pt.TensorType) else None
        if numbers is not None and numbers.size > 1 and np.isnan(numbers).any():
            raise ValueError(
                "The emission's parameters have gaps. Fill in its covariates, also where data are missing."
            )
        in_model = x.name and x.owner and isinstance(x.owner.op, RNGConsumerOp)
        return [] if numbers is not None or x.owner is None or in_model else list(x.owner.inputs)

    list(walk(graphs, parts))


def check_data(chain: Chain, data: Any) -> None:
    if (numbers := current_value(data)) is None:
        return
    if chain.emission.discrete and (bad := numbers % 1 > 0).any():
        raise ValueError(f"The emission is discrete, but the data hold {numbers[bad][0]:g}{first_index(bad)}.")
    if chain.emission.multivariate or chain.emission.order:
        seen: Any = current_value(chain.emission.read(chain.for_emission(data))[0])  # It refuses some kinds of gap.
        if (order := chain.emission.order) and (bad := ~seen.any(-1)).any():
            raise ValueError(f"With order={order} a series needs {order + 1} values, but has fewer{first_index(bad)}.")
