"""Check one study's quantiles, extremes and histogram, and plan the chains of events that they describe."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.kl.order.chain import Contradiction, Event, write
from pm_sysinfo.kl.order.layout import BAND, FIXED, LINE
from pm_sysinfo.kl.order.values import Quantile, Tied, locate, on_lattice, rounded, unrounded

_MOST_SPLITS = 200  # of the points outside a histogram, between its two sides
_WIDE = 400  # integers that one quantile's gap may span; the cost grows as their square


@dataclass(frozen=True)
class Plan:
    """What `log_likelihood` reads, which may be padded with zeros, and whether its result is exact."""

    array: Array
    exact: bool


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
    ps, reported, bins, tallies = (np.asarray(x, float).tolist() for x in (probabilities, values, edges, counts))
    n, step, support = int(n), float(step), (float(support[0]), float(support[1]))
    _check(n, ps, reported, bins, tallies)
    if not ps and not tallies:
        return Plan(np.zeros(1), True)
    quantiles = [locate(n, p, value) for p, value in zip(ps, reported, strict=True)]
    for q, other in pairwise(quantiles):
        if q.value > other.value:
            raise ValueError(
                f"the quantiles are out of order: {q.name}, {q.value:g}, is above {other.name}, {other.value:g}."
            )
    if discrete:
        ends = np.ceil(support[0]) - 0.5, np.floor(support[1]) + 0.5
        cuts = [*(np.ceil(bins[:-1]) - 0.5), *(np.floor(bins[-1:]) + 0.5)]
        with suppress(ValueError):
            return _assemble(n, [on_lattice(n, q, step, True) for q in quantiles], cuts, tallies, ends, [], True)
        return _assemble(n, [on_lattice(n, q, step, False) for q in quantiles], cuts, tallies, ends, [], True)

    places = sorted({float(x) for x in (*(reported or bins), *atoms, *support) if math.isfinite(x)}) or [0.0]
    spacing = min((b - a for a, b in pairwise(places) if b - a > 1e-12 * abs(b)), default=1e-3 * abs(places[0]) or 1.0)

    def thickness(x: float) -> float:
        return max(min(1e-9 * max(abs(x), spacing), 1e-4 * min(spacing, step or spacing)), 1e-12 * abs(x))

    starts = {float(x): x - thickness(x) for x in atoms}
    slivers = [x for atom, start in starts.items() for x in (start, atom)]
    # A density may be too singular at an end of the support for floats to follow, so the last of it is a sliver too.
    for end, inwards in zip(support, (1, -1), strict=True):
        slivers += sorted([end, end + inwards * thickness(end)]) if math.isfinite(end) else []
        for q in quantiles:
            if q.value == end and not step and end not in starts:
                raise Tied(f"{q.name}, {q.value:g}, is at the very end of a continuous distribution's support.")
    if step:
        quantiles = [rounded(q, step, spacing, starts) for q in quantiles]
    else:
        quantiles = unrounded(n, quantiles, spacing, starts, bins)
    cuts, ends = [starts.get(x, x) for x in bins[:-1]] + bins[-1:], (starts.get(support[0], support[0]), support[1])
    return _assemble(n, quantiles, cuts, tallies, ends, slivers, False, ValueError if step else Tied)


def _assemble(
    n: int,
    quantiles: list[Quantile],
    cuts: list[float],
    counts: list[float],
    ends: tuple[float, float],
    slivers: list[float],
    discrete: bool,
    error: type[ValueError] = ValueError,
) -> Plan:
    """``cuts`` and ``ends`` are the edges and the support, moved off any point masses."""
    lower, upper = map(float, ends)
    for q in quantiles:
        if q.high <= lower or q.low >= upper:
            side = "below its least" if q.high <= lower else "above its greatest"
            raise ValueError(f"{q.name}, {q.value:g}, is outside the support of the distribution, {side} value.")
    exact, cuts = not (discrete and _is_wide(n, quantiles)), [min(max(float(x), lower), upper) for x in cuts]
    constant, cells = sum(q.factor for q in quantiles), discrete * _WIDE * (10 if exact else 1)

    def chain(cuts: list[float], below: int, outside: int) -> list[float]:
        marks = [(0, lower), *zip(accumulate(map(int, counts), initial=below), cuts, strict=False), (n, upper)]
        return write(_events(quantiles, marks), constant, outside, cells, slivers)

    try:
        numbers = chain([], 0, 0)
    except Contradiction:
        raise error(
            f"no {n} {'whole numbers' if discrete else 'values'} in the support have these quantiles."
        ) from None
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
    if (edges or counts) and (len(edges) != len(counts) + 1 or not all(a < b for a, b in pairwise(edges))):
        raise ValueError(f"a histogram of {len(counts)} bins needs {len(counts) + 1} increasing edges, not {edges}.")
    if not all(count >= 0 and count % 1 == 0 for count in counts):
        raise ValueError(f"the histogram's counts must be whole numbers, none negative, not {counts}.")
    if sum(counts) > n:
        raise ValueError(f"the histogram counts {sum(counts):.0f} points, but n is {n}.")


def _events(quantiles: list[Quantile], marks: list[tuple[int, float]]) -> list[Event]:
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
    rest: int, quantiles: list[Quantile], counts: list[float], cuts: list[float], lower: float, upper: float
) -> range:
    """How many of the ``rest``, which the histogram does not count, may lie below it."""
    least, most = rest * (cuts[-1] == upper), rest * (cuts[0] > lower)
    for counted, cut in zip(accumulate(map(int, counts), initial=0), cuts, strict=True):
        least = max([least, *(q.left - counted for q in quantiles if q.high < cut)])
        most = min([most, *(q.rank - 1 - counted for q in quantiles if q.low >= cut and q.high > cut)])
    if most - least >= _MOST_SPLITS:
        raise ValueError(
            f"{rest} points lie outside the histogram, and beside quantiles there are too many ways to share them "
            "between its two sides. Add bins with infinite edges for them, or leave out the histogram."
        )
    return range(least, most + 1)


def _is_wide(n: int, quantiles: list[Quantile]) -> bool:
    """Whether the gap around an interpolated quantile may span too many integers to be summed."""
    for k, q in enumerate(quantiles):
        a, b = quantiles[max(k - 1, 0)], quantiles[min(k + 1, len(quantiles) - 1)]
        gap = (b.value - a.value) / (b.rank - a.rank) if b.rank > a.rank else abs(q.value) / n
        if q.g < 1 and q.high - q.low + 50 * min(q.g, 1 - q.g) * gap > _WIDE:
            return True
    return False
