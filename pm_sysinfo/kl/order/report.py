"""Check one study's quantiles, extremes and histogram, and turn them into constraints on order statistics."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.kl.order.chain import Contradiction, Event, write
from pm_sysinfo.kl.order.layout import BAND, CONSTANT, FIXED, LINE

MOST_SPLITS = 200  # of the points outside a histogram, between its two sides
_WIDE = 400  # integers that one quantile's gap may span; the cost grows as their square


class Tied(ValueError):
    """The values cannot be a continuous law's unless they were rounded."""


@dataclass(frozen=True)
class Plan:
    """What `log_likelihood` reads, which may be padded with zeros, and whether its result is exact."""

    array: Array
    exact: bool


class _Quantile(NamedTuple):
    """``value`` reports (1 − g) X[rank − 1] + g X[rank], with 0 < g ≤ 1, and that lies in (low, high]."""

    name: str
    rank: int
    g: float
    value: float
    low: float
    high: float


def plan(
    n: int,
    probabilities: ArrayLike,
    values: ArrayLike,
    step: float,
    edges: ArrayLike,
    counts: ArrayLike,
    *,
    discrete: bool,
    atoms: Sequence[float],
    support: tuple[float, float],
) -> Plan:
    """Prepare one study's report of ``n`` independent values, or raise a ValueError that says why it is impossible.

    ``probabilities`` ascend, with 0 for the minimum and 1 for the maximum. ``values`` are interpolated as by
    `numpy.quantile`, then rounded to multiples of ``step`` unless that is 0. ``edges`` and ``counts`` are as from
    `numpy.histogram`, or empty; points that are not counted lie outside the edges. ``atoms`` are the point masses
    of a continuous law, and ``support`` its least and greatest value.

    Unrounded values that follow from the others, like the median of two beside both extremes, are checked and
    left out, so the density is that of the rest.
    """
    probabilities, values, edges, counts = (
        np.asarray(x, float).tolist() for x in (probabilities, values, edges, counts)
    )
    n, step = int(n), float(step)
    _check(n, probabilities, values, edges, counts)
    if not probabilities and not counts:
        return Plan(np.zeros(1), True)
    quantiles = [_locate(n, p, value) for p, value in zip(probabilities, values, strict=True)]
    places = sorted({x for x in (*values, *atoms, *edges, *support) if math.isfinite(x)})
    spacing = (
        min((b - a for a, b in pairwise(places) if b - a > 1e-12 * abs(b)), default=1e-3 * abs(places[0]) or 1.0)
        if places
        else 1.0
    )
    spans = [range(q.rank - (q.g < 1), q.rank + 1) for q in quantiles]
    shared = any(a[-1] >= b[0] for a, b in pairwise(spans))
    if 0 < step * n < 1e-5 * spacing and not (discrete or atoms or shared):
        with suppress(ValueError):  # Such a probability is a density times the step, and subtracting would lose it.
            array = plan(n, probabilities, values, 0, [], [], discrete=False, atoms=(), support=support).array
            if not counts:
                array[CONSTANT] += len(values) * math.log(step)
                return Plan(array, True)

    slivers = {c: c - min(1e-9 * max(abs(c), spacing), 1e-4 * min(spacing, step or spacing)) for c in map(float, atoms)}

    def boundary(x: float, above: bool) -> float:
        """The place that parts the values at x, if they have mass, from those above or from those below."""
        if discrete and math.isfinite(x):
            return math.floor(x) + 0.5 if above else math.ceil(x) - 0.5
        return x if above else slivers.get(x, x)

    lower, upper = boundary(float(support[0]), False), boundary(float(support[1]), True)
    if discrete:
        quantiles = [_on_lattice(n, q, step) for q in quantiles]
    elif step:
        ends = [(q, q.value - step / 2, q.value + step / 2, round(q.value / step) % 2 == 0) for q in quantiles]
        quantiles = [q._replace(low=boundary(a, not even), high=boundary(b, even)) for q, a, b, even in ends]
    for q in quantiles:
        if q.high < support[0] or q.low > support[1] or (q.low < q.high and (q.high <= lower or q.low >= upper)):
            raise ValueError(f"{q.name}, {q.value:g}, is outside the support [{support[0]:g}, {support[1]:g}].")
    unrounded = not (discrete or step)
    if unrounded:
        quantiles = _unrounded(n, quantiles, slivers, support, shared, spacing, edges)
    constant = -sum(
        math.log(q.high - q.low) for q in quantiles if unrounded and q.low < q.high and q.value not in slivers
    )
    constant -= sum(math.log1p(-q.g) for q in quantiles if q.low == q.high and q.g < 1)
    cuts = [min(max(boundary(x, k == len(counts)), lower), upper) for k, x in enumerate(edges)]

    exact = not (discrete and _is_wide(n, quantiles))
    cells = discrete * _WIDE * (10 if exact else 1)

    def chain(cuts: list[float], below: int, outside: int) -> list[float]:
        ranks = accumulate(map(int, counts), initial=below)
        marks = [(0, lower), *zip(ranks, cuts, strict=False), (n, upper)]
        return write(
            _events(quantiles, marks), constant, outside, cells, [x for c in slivers for x in (slivers[c], c)]
        )

    try:
        numbers = chain([], 0, 0)
    except Contradiction:
        kind = Tied if unrounded else ValueError
        raise kind(f"no {n} {'whole numbers' if discrete else 'values'} in the support have these quantiles.") from None
    if counts:
        rest, numbers = n - int(sum(counts)), []
        both = rest and not quantiles and lower < cuts[0] and cuts[-1] < upper
        for below in [0] if both else _splits(rest, quantiles, counts, cuts, lower, upper):
            with suppress(Contradiction):
                numbers += chain(cuts, below, rest if both else 0)
        if not numbers and quantiles:
            raise ValueError("the quantiles or extremes contradict the histogram.")
        if not numbers:
            raise ValueError("the histogram puts points where the distribution has none.")
    return Plan(np.array(numbers, float), exact)


def _check(n: int, probabilities: list[float], values: list[float], edges: list[float], counts: list[float]) -> None:
    if len(values) != len(probabilities) or not all(map(math.isfinite, values)):
        raise ValueError(f"each quantile needs one finite value, but they are {values}.")
    if not all(a <= b for a, b in pairwise([0, *probabilities, 1])):
        raise ValueError(f"the quantiles' probabilities must ascend from 0 to 1, but they are {probabilities}.")
    for (p, a), (q, b) in pairwise(zip(probabilities, values, strict=True)):
        if a > b:
            raise ValueError(f"the quantiles are out of order: {_name(p)}, {a:g}, is above {_name(q)}, {b:g}.")
    if (edges or counts) and (len(edges) != len(counts) + 1 or not all(a < b for a, b in pairwise(edges))):
        raise ValueError(f"a histogram of {len(counts)} bins needs {len(counts) + 1} increasing edges, not {edges}.")
    if not all(count >= 0 and count % 1 == 0 for count in counts):
        raise ValueError(f"the histogram's counts must be whole numbers, none negative, not {counts}.")
    if sum(counts) > n:
        raise ValueError(f"the histogram counts {sum(counts):.0f} points, but n is {n}.")


def _name(p: float) -> str:
    return {0: "the minimum", 0.5: "the median", 1: "the maximum"}.get(p, f"the {p:g} quantile")


def _locate(n: int, p: float, value: float) -> _Quantile:
    position = (n - 1) * p
    if abs(position - round(position)) < 1e-9 + 1e-15 * n:
        return _Quantile(_name(p), round(position) + 1, 1.0, value, value, value)
    return _Quantile(_name(p), math.floor(position) + 2, position % 1, value, value, value)


def _on_lattice(n: int, q: _Quantile, step: float) -> _Quantile:
    """Move the interval's ends halfway between the values that integers can interpolate to."""
    ratio = Fraction(q.g).limit_denominator(10_000)
    if abs(ratio - q.g) > 1e-12 + 1e-15 * n:
        half = step / 2 or 1e-9 * max(1, abs(q.value))
        return q._replace(low=q.value - half, high=q.value + half)
    a, b = ((q.value + side * step / 2) * ratio.denominator for side in (-1, 1))
    slack = 1e-6 + 1e-15 * n * abs(b) * (q.g < 1)
    slack = min(slack, 1e-2)
    first, last = math.ceil(a - slack), math.floor(b + slack)
    # A half rounds to the even side, as in NumPy. If nothing else fits, it must have been rounded the other way.
    if step and round(q.value / step) % 2 and math.ceil(a + slack) <= math.floor(b - slack):
        first, last = math.ceil(a + slack), math.floor(b - slack)
    if first > last:
        grid = "a whole number" if q.g == 1 else f"a multiple of {1 / ratio.denominator:g} when n is {n}"
        raise ValueError(f"{q.name} of a discrete distribution must be {grid}, but it is {q.value:g}.")
    return q._replace(g=float(ratio), low=(first - 0.5) / ratio.denominator, high=(last + 0.5) / ratio.denominator)


def _unrounded(
    n: int,
    quantiles: list[_Quantile],
    slivers: dict[float, float],
    support: tuple[float, float],
    shared: bool,
    spacing: float,
    edges: list[float],
) -> list[_Quantile]:
    """The independent values. Beside atoms or shared ranks, each becomes an interval too thin to matter."""
    for q, other in pairwise(quantiles):
        if q.value == other.value and q.value not in slivers and (q.rank, q.g) != (other.rank, other.g):
            raise Tied(f"{q.name} and {other.name} are both {q.value:g}, which a continuous distribution cannot give.")
    for q in quantiles:
        if q.value in support and q.value not in slivers:
            raise Tied(f"{q.name}, {q.value:g}, is at the very end of a continuous distribution's support.")
    if not (shared or slivers):
        return quantiles
    at_atoms = [q for q in quantiles if q.value in slivers]
    pinned = {rank: q for q in at_atoms for rank in (q.rank - (q.g < 1), q.rank)}
    kept = [q._replace(rank=rank, g=1.0, low=slivers[q.value]) for rank, q in pinned.items()]
    known, links = {rank: q.value for rank, q in pinned.items()}, dict[int, _Quantile]()
    for q in sorted((q for q in quantiles if q.value not in slivers), key=lambda q: q.g < 1):
        left = q.rank - (q.g < 1)
        implied = (1 - q.g) * known[left] + q.g * known[q.rank] if left in known and q.rank in known else None
        if implied is None and q.rank in links:
            other = links[q.rank]
            if other.g == q.g:
                implied = other.value
            else:
                known[left] = q.value - q.g * (q.value - other.value) / (q.g - other.g)
        if implied is not None:
            if abs(implied - q.value) > 1e-8 * spacing + 1e-11 * abs(q.value):
                raise Tied(f"{q.name} is {q.value:.12g}, but the other values make it {implied:.12g}.")
            continue
        if q.g == 1:
            known[q.rank] = q.value
        else:
            links[q.rank] = q
        for rank, link in [*sorted(links.items(), reverse=True), *sorted(links.items())]:
            if rank in known:
                known.setdefault(rank - 1, (link.value - link.g * known[rank]) / (1 - link.g))
            elif rank - 1 in known:
                known[rank] = (link.value - (1 - link.g) * known[rank - 1]) / link.g
        # The error is of second order in the width, unless an edge pushes the interval to one side.
        width = (1e-7 if q.value in edges else 3e-5) * spacing / math.sqrt(n)
        width = min(max(width, 1e-9 * abs(q.value)), 1e-3 * spacing)
        low = q.value - width * (1.0 if q.value in edges[-1:] else 0.0 if q.value in edges else 0.5)
        kept.append(q._replace(low=low, high=low + width))
    return kept


def _events(quantiles: list[_Quantile], marks: list[tuple[int, float]]) -> list[Event]:
    ranked: dict[int, Event] = {}
    for q in quantiles:
        event = ranked.setdefault(q.rank, Event(q.rank))
        if q.g < 1:
            event.lines.append((q.g / (1 - q.g), q.low, q.high))
            event.kind = LINE if q.low == q.high else BAND
        else:
            event.low, event.high = max(event.low, q.low), min(event.high, q.high)
            event.kind = FIXED if q.low == q.high else event.kind
    edges = []
    for rank, x in marks:
        if (event := ranked.get(rank + 1, Event(0))).lines:  # The edge is in this quantile's gap.
            event.low, event.ceiling = max(event.low, x), min(event.ceiling, x)
        else:
            edges.append(Event(rank, x, x, FIXED, edge=True))
    return sorted([*ranked.values(), *edges], key=lambda event: (event.rank, event.edge))


def _splits(
    rest: int, quantiles: list[_Quantile], counts: list[float], cuts: list[float], lower: float, upper: float
) -> range:
    """How many of the ``rest``, which the histogram does not count, may lie below it."""
    least, most = rest * (cuts[-1] == upper), rest * (cuts[0] > lower)
    for counted, cut in zip(accumulate(map(int, counts), initial=0), cuts, strict=True):
        least = max([least, *(q.rank - (q.g < 1) - counted for q in quantiles if q.high < cut)])
        most = min([most, *(q.rank - 1 - counted for q in quantiles if q.low >= cut and q.high > cut)])
    if most - least >= MOST_SPLITS:
        raise ValueError(
            f"{rest} points lie outside the histogram, and beside quantiles there are too many ways to share them "
            "between its two sides. Add bins with infinite edges for them, or leave out the histogram."
        )
    return range(least, most + 1)


def _is_wide(n: int, quantiles: list[_Quantile]) -> bool:
    """Whether the gap around an interpolated quantile may span too many integers to be summed."""
    for k, q in enumerate(quantiles):
        a, b = quantiles[max(k - 1, 0)], quantiles[min(k + 1, len(quantiles) - 1)]
        gap = (b.value - a.value) / (b.rank - a.rank) if b.rank > a.rank else abs(q.value) / n
        if q.g < 1 and q.high - q.low + 50 * min(q.g, 1 - q.g) * gap > _WIDE:
            return True
    return False
