"""What a reported quantile says about the order statistics: which ones, and the interval that it leaves them."""

import math
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple


class Tied(ValueError):
    """The values cannot be a continuous law's unless they were rounded."""


class Quantile(NamedTuple):
    """``value`` reports (1 − g) X[rank − 1] + g X[rank], with 0 < g ≤ 1, and that lies in (low, high].

    ``factor`` is the log of what turns the probability of that into the report's probability or density.
    """

    name: str
    rank: int
    g: float
    value: float
    low: float
    high: float
    factor: float = 0.0

    @property
    def left(self) -> int:
        """The lower of the ranks that it involves."""
        return self.rank - (self.g < 1)


def locate(n: int, p: float, value: float) -> Quantile:
    name = {0: "the minimum", 0.5: "the median", 1: "the maximum"}.get(p, f"the {p:g} quantile")
    position = (n - 1) * p
    if abs(position - round(position)) < 1e-9 + 1e-15 * n:
        return Quantile(name, round(position) + 1, 1.0, value, value, value)
    return Quantile(name, math.floor(position) + 2, position % 1, value, value, value)


def on_lattice(n: int, q: Quantile, step: float, to_even: bool) -> Quantile:
    """Put the interval's ends midway between values that integers can interpolate to.

    A half is rounded to the even side, as by NumPy and R, or else may have gone either way.
    """
    ratio = Fraction(q.g).limit_denominator(10_000)
    if abs(ratio - q.g) > 1e-12 + 1e-15 * n:
        half = step / 2 or 1e-9 * max(1, abs(q.value))
        return q._replace(low=q.value - half, high=q.value + half)
    a, b = ((q.value + side * step / 2) * ratio.denominator for side in (-1, 1))
    slack = 1e-6 + min(1e-15 * n * abs(b), 1e-2) * (q.g < 1)
    if to_even and step * ratio.denominator > 4 * slack and round(q.value / step) % 2:
        slack = -slack
    first, last = math.ceil(a - slack), math.floor(b + slack)
    if first > last:
        grid = "a whole number" if q.g == 1 else f"a multiple of {1 / ratio.denominator:g} when n is {n}"
        raise ValueError(f"{q.name} of a discrete distribution must be {grid}, but it is {q.value:g}.")
    return q._replace(g=float(ratio), low=(first - 0.5) / ratio.denominator, high=(last + 0.5) / ratio.denominator)


def rounded(q: Quantile, step: float, spacing: float, atoms: dict[float, float]) -> Quantile:
    """The rounding interval, or a wider one in proportion if floats could not resolve it.

    ``atoms`` maps each atom to the start of its sliver. One that is exactly half way rounds to the even side.
    """
    least = max(1e-12 * abs(q.value), min(1e-9 * max(abs(q.value), spacing), 1e-3 * spacing) if q.g < 1 else 0)
    low, high = q.value - max(step, least) / 2, q.value + max(step, least) / 2
    if q.value in atoms:
        return q._replace(low=min(low, atoms[q.value]), high=high)
    if step < 1e6 * least:
        return q._replace(low=low, high=high, factor=math.log(step / (high - low)))
    if round(q.value / step) % 2:
        return q._replace(low=low, high=atoms.get(high, high))
    return q._replace(low=atoms.get(low, low), high=high)


def unrounded(
    n: int, quantiles: list[Quantile], spacing: float, atoms: dict[float, float], edges: list[float]
) -> list[Quantile]:
    """The independent values. Beside atoms or shared ranks, each becomes an interval too thin to matter."""
    for q, other in pairwise(quantiles):
        if q.value == other.value and q.value not in atoms and (q.rank, q.g) != (other.rank, other.g):
            raise Tied(f"{q.name} and {other.name} are both {q.value:g}, which a continuous distribution cannot give.")
    if not atoms and all(q.rank < other.left for q, other in pairwise(quantiles)):
        return [q._replace(factor=-math.log1p(-q.g) if q.g < 1 else 0.0) for q in quantiles]
    kept = [q._replace(low=atoms[q.value]) for q in quantiles if q.value in atoms]
    pinned = {rank: q.value for q in kept for rank in (q.left, q.rank)}
    free = sorted((q for q in quantiles if q.value not in atoms), key=lambda q: q.g < 1)
    for q in _independent(free, pinned, spacing):
        # The error is of second order in the width, unless an edge pushes the interval to one side.
        width = (1e-7 if q.value in edges else 3e-5) * spacing / math.sqrt(n)
        width = min(max(width, 1e-9 * abs(q.value)), 1e-3 * spacing)
        low = q.value - width * (1.0 if q.value in edges[-1:] else 0.0 if q.value in edges else 0.5)
        high = q.value if q.value in edges[-1:] else low + width
        kept.append(q._replace(low=low, high=high, factor=-math.log(high - low)))
    return kept


def _independent(quantiles: list[Quantile], known: dict[int, float], spacing: float) -> list[Quantile]:
    """Those that do not follow from the ``known`` order statistics and earlier ones. The others must agree."""
    kept, links = [], dict[int, Quantile]()
    for q in quantiles:
        implied = (1 - q.g) * known[q.left] + q.g * known[q.rank] if q.left in known and q.rank in known else None
        if implied is None and (other := links.get(q.rank)):
            if other.g == q.g:
                implied = other.value
            else:
                known[q.left] = q.value - q.g * (q.value - other.value) / (q.g - other.g)
        if implied is not None:
            if abs(implied - q.value) > 1e-8 * spacing + 1e-11 * abs(q.value):
                raise Tied(f"{q.name} is {q.value:.12g}, but the other values make it {implied:.12g}.")
            continue
        kept.append(q)
        if q.g == 1:
            known[q.rank] = q.value
        else:
            links[q.rank] = q
        for rank, link in [*sorted(links.items(), reverse=True), *sorted(links.items())]:
            if rank in known:
                known.setdefault(rank - 1, (link.value - link.g * known[rank]) / (1 - link.g))
            elif rank - 1 in known:
                known[rank] = (link.value - (1 - link.g) * known[rank - 1]) / link.g
    return kept
