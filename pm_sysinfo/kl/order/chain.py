"""From constraints on order statistics to a chain of events: each one's range, kinks and kind."""

import math
from dataclasses import dataclass, field
from itertools import pairwise, permutations
from typing import Any, cast

from pm_sysinfo.kl.order import layout
from pm_sysinfo.kl.order.layout import BAND, FIXED, FREE, LINE, PLACED, SMOOTH

_limits = cast(Any, layout.limits).py_func
_LONGEST_SEARCH = 20_000  # for a pair of integers that interpolate to a value


class Contradiction(ValueError):
    """No sample meets all the constraints."""


@dataclass
class Event:
    """The order statistic of this rank, from 1; or if ``edge``, a place with this many points below it."""

    rank: int
    low: float = -math.inf
    high: float = math.inf
    kind: int = FREE
    edge: bool = False
    lines: list[tuple[float, float, float]] = field(default_factory=list)
    floor: float = -math.inf
    ceiling: float = math.inf
    power: int = 0
    whole: bool = False

    @property
    def flat_lines(self) -> list[float]:
        return [number for line in self.lines for number in line]


def _narrow(event: Event, discrete: bool) -> tuple[float, float]:
    """Cut R's range to where some L is possible, and return the range of L."""
    if not event.lines:
        return event.low, event.high
    inset, lines = discrete / 2, event.flat_lines
    floor, ceiling, low, high = event.floor + inset, event.ceiling - inset, event.low + inset, event.high - inset
    for slope, a, b in event.lines:
        low, high = max(low, floor, a, a + (a - ceiling) / slope), min(high, b + (b - floor) / slope)
    for (slope, a, _), (other, _, b) in permutations(event.lines, 2):
        if slope != other:
            crossing = a + (a - b) * (1 + other) / (slope - other)
            low, high = (max(low, crossing), high) if slope > other else (low, min(high, crossing))

    def search(r: float, direction: int) -> float:
        for _ in range(_LONGEST_SEARCH):
            below, above = _limits(lines, r, True)
            if not low <= r <= high or max(below, event.floor) < min(above, event.ceiling, r + 0.5):
                return r
            r += direction
        return direction * math.inf

    if discrete and low <= high:
        low, high = search(math.ceil(low), 1), search(math.floor(high), -1) if high < math.inf else high
    # Intervals that only touch leave no room, whatever rounding says.
    hair = min(min(1e-6 * (b - a), 1e-14 * (slope + 1 / slope) * (abs(a) + abs(b))) for slope, a, b in event.lines)
    if not ((low <= high if discrete else low + hair < high) and event.floor + hair < event.ceiling):
        raise Contradiction
    event.low, event.high = low - inset, high + inset
    top = min(b for *_, b in event.lines)
    top = min(math.floor(top) + 0.5 if discrete else top, event.ceiling, event.high)
    return max(event.floor, _limits(lines, high, discrete)[0]), min(top, _limits(lines, low, discrete)[1])


def _propagate(events: list[Event], discrete: bool) -> None:
    """Narrow each range by its neighbours', forwards and then backwards. On the integers that may need repeating."""
    before = None
    while before != (before := [(event.low, event.high) for event in events]):
        for previous, event in pairwise(events):
            event.low, event.floor = max(event.low, previous.low), previous.low
            if event.kind == BAND and event.power == 0:
                event.ceiling = min(event.ceiling, previous.high)
            _narrow(event, discrete)
        for event, previous in pairwise(events[::-1]):
            least, most = _narrow(event, discrete)
            previous.high = min(previous.high, most)
            if event.kind == BAND and event.power == 0:
                previous.low = max(previous.low, least)
        if any(event.low > event.high or (event.low == event.high and event.kind != FIXED) for event in events):
            raise Contradiction
        if not discrete:
            break
    if any(event.power and not previous.low < event.high for previous, event in pairwise(events)):
        raise Contradiction


def _kinks(event: Event, inherited: dict[float, int], slivers: list[float]) -> dict[float, int]:
    """Where the integral up to R is not smooth, and how many derivatives it keeps there at least."""
    levels = {x: order + event.power + 1 for x, order in inherited.items() if order + event.power < SMOOTH}
    levels |= dict.fromkeys([event.floor, event.ceiling, *slivers], 0)
    found = [*levels.items(), *((b, 0) for *_, b in event.lines)]
    for slope, *ends in event.lines:
        found += [(end + (end - x) / slope, order) for x, order in levels.items() for end in ends]
    for (slope, *ends), (other, *others) in permutations(event.lines, 2):
        if slope > other:
            found += [(x + (x - y) * (1 + other) / (slope - other), 0) for x, y in zip(ends, others, strict=True)]
    inside = sorted(((x, order) for x, order in found if event.low < x < event.high), reverse=True)
    return dict(inside) | {event.low: 0, event.high: 0}


def write(events: list[Event], constant: float, outside: int, counts: int, slivers: list[float]) -> list[float]:
    """The chain as floats. This changes the events.

    ``events`` are in order, between edges at the ends of the support. ``outside`` points are counted by neither
    of the outer links, but by both together.
    """
    for previous, event in pairwise(events):
        event.power = event.rank - previous.rank - (not event.edge) - (event.kind == LINE)
    events[-1].power -= outside
    discrete = counts > 0
    _propagate(events, discrete)
    for previous, event in pairwise(events):
        meets = previous.high > (event.floor if event.lines else event.low)
        if event.power < SMOOTH and meets and FIXED not in (previous.kind, event.kind):
            previous.kind, event.kind = max(previous.kind, PLACED), max(event.kind, PLACED)
        if event.kind == BAND and event.power == 0:
            previous.whole = event.whole = True

    tail: list[float] = []
    rows: list[float] = []
    kinks: dict[float, int] = {}
    size = events[-1].rank
    constant += math.lgamma(size + 1) - sum(math.lgamma(m + 1) for m in [outside, *(e.power for e in events)])

    def place(numbers: list[float]) -> list[float]:
        start = layout.HEADER + layout.COLUMNS * len(events) + len(tail)
        tail.extend(numbers)
        return [start, start + len(numbers)]

    for event in events:
        kinks = _kinks(event, kinks, slivers) if event.kind > FREE else {event.low: 0, event.high: 0}
        knee = min((math.floor(b) + 0.5 if discrete else b for *_, b in event.lines), default=event.high)
        rows += [event.kind, event.power, event.low, event.high, min(max(knee, event.low), event.high)]
        rows += [event.floor, event.ceiling, event.whole, *place(event.flat_lines), *place(sorted(kinks))]
    lists = place(slivers) + place([event.low for event in events if event.kind == FIXED and not event.edge])
    return [layout.HEADER + len(rows) + len(tail), size, constant, outside, counts, len(events), *lists, *rows, *tail]
