"""What each term of a model is: prior, data or loss; exact or approximate; proper or not.

Evidence and reports read only this, so they need to know no particular distribution.
"""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, Literal

import pymc as pm
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.pytensorf import expand_inner_graph
from pytensor.graph import Op
from pytensor.graph.traversal import walk


@dataclass(frozen=True)
class Role:
    """A term's part in the posterior.

    ``proper`` means that it integrates to one as written. ``caveat`` is a sentence for anyone who
    compares the model's evidence with another's; ``{name}`` in it stands for the term. A potential that is
    a prior ``covers`` the names of flat variables, and then it alone says whether they are proper. A
    ``footing``, such as "2 diffuse states", changes the evidence's units: models compare only if theirs agree.
    """

    kind: Literal["prior", "data", "loss"]
    exact: bool = True
    proper: bool = True
    caveat: str = ""
    covers: tuple[str, ...] = ()
    footing: str = ""


@singledispatch
def role_of(op: Op, usual: Role) -> Role:
    """The role of a variable that ``op`` draws. Register an Op here if it is not the ``usual`` one."""
    return usual


@role_of.register(FlatRV)
@role_of.register(HalfFlatRV)
@role_of.register(CARRV)  # PyMC leaves the constant out of this density.
@role_of.register(ICARRV)
def _unnormalised(op: Op, usual: Role) -> Role:
    if usual.kind == "prior":
        return replace(usual, proper=False)
    return replace(usual, caveat="The density of {name} lacks a constant, and so does the evidence.")


@singledispatch
def role_of_potential(op: Op | None, potential: Any, model: pm.Model) -> Role:
    return Role("data", caveat="The potential {name} counts as data, with its constant as written.")


def roles(model: pm.Model) -> dict[Any, Role]:
    """The role of each random variable and potential of ``model``."""
    named = set(model.basic_RVs)
    found = {}
    for variable in model.basic_RVs:
        role = Role("data" if variable in model.observed_RVs else "prior")
        # Distributions inside it count too, such as the flat start of a random walk.
        others = named - {variable}
        for part in walk([variable], lambda v, others=others: None if v in others else expand_inner_graph(v)):
            if part.owner is not None and part not in others:
                role = role_of(part.owner.op, role)
        found[variable] = role
    for potential in model.potentials:
        found[potential] = role = role_of_potential(potential.owner and potential.owner.op, potential, model)
        found |= {variable: Role("prior") for variable in model.free_RVs if variable.name in role.covers}
    return found


def inseparable(model: pm.Model) -> list[str]:
    """The imputed entries of multivariate data. PyMC gives them and the observed entries one density, filed as data."""
    return [free.name for free in model.free_RVs if any(free.owner is seen.owner for seen in model.observed_RVs)]
