"""How a chain of events is written as floats, and the region that an event allows.

An event is an order statistic R in (low, high], or a fixed place with a known number of points below it.
An interpolated quantile (1 − g) L + g R in [a, b] is an event for R with a *line* (g / (1 − g), a, b), which
confines the order statistic L before it. L needs no nodes: given R, its integral is a difference of powers.
A discrete law's mass at i is spread over (i − ½, i + ½], and an atom's over a sliver just below it.
"""

import numpy as np

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.core.native import helper, inlined

# A chain starts with these numbers. OUTSIDE counts the points beyond a histogram, on either side. COUNTS is 0
# for a continuous law; for a discrete one, an event that spans more integers than it treats the law as continuous.
LENGTH, SIZE, CONSTANT, OUTSIDE, COUNTS, EVENTS = range(6)
# Then come pairs (start, end) that locate lists: the ends of the slivers, and exactly known values.
SLIVERS, POINTS, HEADER = 6, 8, 10
# Then a row for each event. POWER is m for the link that leads to it. Beyond KNEE, only a gap can carry R.
# L lies in (FLOOR, CEILING]. WHOLE asks for nodes on all of (low, high]. BREAKS are the integrand's kinks.
KIND, POWER, LOW, HIGH, KNEE, FLOOR, CEILING, WHOLE = range(8)
LINES, BREAKS, COLUMNS = 8, 10, 12
# The kinds. The nodes of a FREE event are spaced in F(x) and have no x; those of the others are spaced in x.
# A BAND is a quantile in an interval. A LINE is an unrounded one, and gives a density.
FIXED, FREE, PLACED, BAND, LINE = range(5)

SMOOTH = 8  # From this power on, Gauss nodes do not notice the kink of (u' − u)₊^m.


@helper
def listed(chain: Array, row: Array, column: int) -> Array:
    return chain[int(row[column]) : int(row[column + 1])]


@inlined
def limits(lines: Array, r: float, lattice: bool) -> tuple[float, float]:
    """The interval that the lines, a flat list of triples, leave for L."""
    low, high = -np.inf, np.inf
    for k in range(0, len(lines), 3):
        slope, a, b = lines[k], lines[k + 1], lines[k + 2]
        low, high = max(low, a - slope * (r - a)), min(high, b - slope * (r - b))
    return (np.ceil(low) - 0.5, np.floor(high) + 0.5) if lattice else (low, high)
