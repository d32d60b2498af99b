"""Check one study's report, and decide how its likelihood is to be found."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from pm_sysinfo.core.arrays import Array
from pm_sysinfo.kl import order
from pm_sysinfo.kl.moments import Head
from pm_sysinfo.kl.ranks import Blocks, Domain, Study, blocks_of, histogram_cuts, mean_range, squares, tightest, widest

_NONE, _NO_CUTS = np.empty(0), np.empty((0, 4))


class Plan(NamedTuple):
    """The likelihood is that of the order statistics, times that of the sums given them."""

    order: Array
    head: Head
    cuts: Array
    exact: bool


def plan_likelihood(study: Study, domain: Domain) -> Plan:
    """Raises `ValueError`, with the cause, if no data could give the report."""
    ordered, study = _plan_order(study, domain)
    if np.isnan([study.mean, study.sd]).all():
        return Plan(ordered.array, Head(), _NO_CUTS, ordered.exact)
    head, sample = _check_sums(study, domain)
    if sample is not None:
        whole = _plan_order(_as_raw(study, sample, domain), domain)[0]
        # Two real values spread over √2 times the area of their mean and sd, and rounding takes an interval of it.
        area = [] if domain.discrete or study.n > 2 else [np.sqrt(study.n), *study.steps[: study.n]]
        return Plan(
            whole.array, Head(constant=sum(np.log(x) for x in area if x)), _NO_CUTS, len(np.nonzero(area)[0]) < 2
        )
    return Plan(ordered.array, *_pin(study, domain, head), False)


def plan_distance(study: Study, domain: Domain) -> tuple[Head, Array, int]:
    """The inputs for −nD, in which every order statistic is a count below a cut, and the number of statistics."""
    head, study = Head(study.n), _plan_order(study, domain)[1]
    if not np.isnan([study.mean, study.sd]).all():
        head, sample = _check_sums(study, domain)
        if sample is not None:
            head, study = Head(study.n), _as_raw(study, sample, domain)
    cuts = _cuts(study, domain, np.ones(len(study.values), bool), sided=False)
    lower, upper = _bounds(*domain.support, domain)
    # An extreme that is tied with the end of the support says next to nothing.
    inside = (lower < cuts[:, 0] - cuts[:, 2]) & (cuts[:, 0] + cuts[:, 2] < upper)
    cuts = cuts[inside | ((cuts[:, 1] > 1) & (cuts[:, 1] < study.n - 1) & (cuts[:, 2] > 0))]
    counts = np.diff(cuts[cuts[:, 2] == 0, 1], prepend=0, append=study.n)
    head = head._replace(lower=lower, upper=upper, constant=-xlogy(counts, counts / study.n).sum())
    return head, cuts, len(cuts) + np.isfinite([study.mean, study.sd]).sum()


def _plan_order(study: Study, domain: Domain) -> tuple[order.Plan, Study]:
    """Ties show that the values were rounded. If nobody said how far, it was to the digits that they have."""
    try:
        return order.plan(
            study.n, study.probabilities, study.values, study.steps[2], study.edges, study.counts, **domain._asdict()
        ), study
    except order.Tied:
        digits = next((d for d in range(16) if np.allclose(study.values, study.values.round(d), 1e-13, 0)), None)
        if digits is None or study.steps[2]:
            raise
        return _plan_order(study._replace(steps=np.append(study.steps[:2], 10.0**-digits)), domain)


def _as_raw(study: Study, sample: tuple[Array, Array], domain: Domain) -> Study:
    """The report of data that the sums fix completely."""
    values, counts = sample[0][sample[1] > 1e-6], sample[1][sample[1] > 1e-6]
    bare = Study(study.n, np.nan, np.nan, _NONE, _NONE, _NONE, _NONE, np.zeros(3))
    if not domain.discrete:
        ends = slice(min(study.n, 2))
        return bare._replace(probabilities=np.arange(2.0)[ends], values=np.array([values.min(), values.max()])[ends])
    edges = np.union1d(values.round() - 0.5, values.round() + 0.5)
    return bare._replace(edges=edges, counts=np.histogram(values, edges, weights=counts)[0].round())


def _check_sums(study: Study, domain: Domain) -> tuple[Head, tuple[Array, Array] | None]:
    """The intervals in which the sums lie, and the data themselves if the sums leave only one way."""
    n, blocks, has_sd = study.n, blocks_of(study, domain), not np.isnan(study.sd)
    if has_sd and n < 2:
        raise ValueError("one value has no sd")
    low, high = (n - 1) * np.maximum(study.sd + np.array([-0.5, 0.5]) * study.steps[1], 0) ** 2 if has_sd else (0, 0)
    if np.isnan(study.mean):
        return _without_mean(study, blocks, domain, low, high), None

    least, greatest = mean_range(blocks)
    slack = 1e-12 * max(abs(study.mean), 0 if np.isnan(study.sd) else study.sd)
    a, b = max(study.mean - study.steps[0] / 2, least), min(study.mean + study.steps[0] / 2, greatest)
    if a > b + slack:
        source = "the support allows" if len(blocks.sizes) == 1 else "the support, extremes, quantiles and counts allow"
        raise ValueError(f"the mean {study.mean:g} is outside the range that {source}, {least:g} to {greatest:g}")
    if domain.discrete and study.steps[0]:
        a, b = np.ceil(n * a - 1e-6) / n, np.floor(n * b + 1e-6) / n
        if a > b:
            raise ValueError(f"no {n} whole numbers have a mean that rounds to {study.mean:g}")
    mean, half = (a + b) / 2, (b - a + domain.discrete / n) / 2 if a < b else 0.0
    if has_sd:
        means = np.linspace(a, b, 9 if half else 1)
        smallest = min(squares(tightest(blocks, m, domain.discrete), m) for m in means)
        largest = max(squares(widest(blocks, m), m) for m in means)
        if high < smallest * (1 - 1e-9) - n * slack**2 or low > largest * (1 + 1e-9) + n * slack**2:
            size, limit = ("small", smallest) if high < smallest else ("large", largest)
            raise ValueError(
                f"the sd {study.sd:g} is too {size} for the mean and the range of the data, "
                f"which allow at {'least' if size == 'small' else 'most'} {np.sqrt(limit / (n - 1)):.4g}"
                + ("" if study.steps[1] else ". If they are rounded, give decimals")
            )
        if domain.discrete and study.steps[1] and not half:
            # Σx² has the parity of Σx, so the squares are on a lattice of step 2 from their least value.
            low, high = (
                smallest + 2 * f((x - smallest) / 2) for f, x in ((np.ceil, low - 1e-6), (np.floor, high + 1e-6))
            )
            if low > high:
                raise ValueError(f"no {n} whole numbers with this mean have an sd that rounds to {study.sd:g}")
            low, high = (low - 1, high + 1) if low < high else (low, high)
    head = Head(n, 1 + has_sd, mean, 0, 0, half, (low + high) / 2, (high - low) / 2)
    return head, _only_sample(study, blocks, domain, head, min(mean - least, greatest - mean) <= slack)


def _only_sample(study: Study, blocks: Blocks, domain: Domain, head: Head, at_end: bool) -> tuple[Array, Array] | None:
    n, mean, tight = study.n, head.mean, tightest(blocks, head.mean, domain.discrete)
    if n == head.order and len(blocks.sizes) == 1 and not domain.discrete:
        return mean + np.sqrt(head.squares / 2) * np.array([-1, 1]), np.ones(2)
    if head.mean_half:
        return None
    candidates = [tight] if at_end else []
    if head.order == 2 and not head.squares_half:
        close = 1e-9 * head.squares + n * (1e-12 * mean) ** 2
        candidates += [s for s in (tight, widest(blocks, mean)) if s and abs(squares(s, mean) - head.squares) <= close]
    if candidates and not domain.discrete and not np.isin(candidates[0][0], domain.atoms).all():
        raise ValueError(
            "the mean and sd are redundant, or on the very edge of what the rest of the report allows. "
            "If they are rounded, give decimals"
        )
    return candidates[0] if candidates else None


def _without_mean(study: Study, blocks: Blocks, domain: Domain, low: float, high: float) -> Head:
    (least, greatest), known, start = mean_range(blocks), np.append(blocks.lower[1:], blocks.upper[:-1]), np.nan
    known = known[np.isfinite(known)]
    if len(known) or greatest - least < np.inf:
        middle = np.median(known) if len(known) else (least + greatest) / 2
        means = middle + np.sqrt(high / study.n) * np.sinh(np.linspace(-1, 1, 101) * np.arcsinh(study.n**0.5)) / 2
        means = [m for m in means if least < m < greatest and squares(widest(blocks, m), m) > low]
        if not (means := [m for m in means if squares(tightest(blocks, m, domain.discrete), m) < high]):
            raise ValueError(
                f"the sd {study.sd:g} is too small or too large for the range of the data, whatever the mean"
            )
        start = means[len(means) // 2] if len(known) else np.nan
    if high == 0:
        raise ValueError("an sd of 0 needs the mean as well")
    return Head(study.n, 2, start, least, greatest, 0, (low + high) / 2, (high - low) / 2)


def _bounds(least: float, greatest: float, domain: Domain) -> tuple[float, float]:
    """The interval (a, b] that holds these values and those between."""
    return (least - 0.5, greatest + 0.5) if domain.discrete else (np.nextafter(least, -np.inf), greatest)


def _cuts(study: Study, domain: Domain, chosen: Array, sided: bool) -> Array:
    """The cuts of `Constraints` for the histogram and the ``chosen`` values.

    A value that stands for an interval bounds the counts at its two ends if ``sided``, and else blurs one count.
    """
    positions, below = histogram_cuts(study, domain)
    rows = [(x + domain.discrete / 2, count, 0.0, 0) for x, count in zip(positions, below, strict=True)]
    (lower, upper), half = _bounds(*domain.support, domain), max(study.steps[2], domain.discrete) / 2
    for value in np.unique(study.values[chosen]):
        ranks, (a, b) = study.ranks[chosen & (study.values == value)], (value - half, value + half)
        if domain.discrete and value % 1:
            rows.append((np.floor(value) + 0.5, np.floor(ranks.mean()) + 1, 0.0, 0))
        elif sided and (half or value in domain.atoms):
            rows += [(a if half else np.nextafter(a, -np.inf), ranks[0] + 0.5, 0.0, -1), (b, ranks[-1] + 0.5, 0.0, 1)]
        elif half:
            a, b = max(a, lower), min(b, upper)
            rows.append(((a + b) / 2, ranks.mean() + 0.5, (b - a) / 2, 0))
        elif value not in domain.atoms:
            rows.append((value, min(np.floor(ranks[0]) + 1, study.n - 1) or 0.5, 0.0, 0))
    cuts = np.reshape(sorted(set(rows)), (-1, 4))
    return cuts[np.isfinite(cuts[:, 0])]


def _pin(study: Study, domain: Domain, head: Head) -> tuple[Head, Array]:
    """Take the extremes, and any other values known exactly, out of the sums."""
    n, ranks, blocks = study.n, study.ranks, blocks_of(study, domain)
    step = study.steps[2] if study.steps[2] > domain.discrete else 0.0
    extreme = (ranks == 0) | (ranks == n - 1)
    pinned = extreme | ((ranks % 1 == 0) & (not step and not domain.discrete) & ~np.isin(study.values, domain.atoms))
    values = np.clip(study.values[pinned, None] + [-step / 2, step / 2], *domain.support).mean(axis=1)
    if n - len(values) <= head.order:
        raise ValueError(
            f"with only {n} values, the mean and sd are redundant or fix the rest. Leave some summaries out, "
            "or observe the values themselves"
        )
    cuts = _cuts(study, domain, ~extreme, sided=True)
    cuts[:, 1] -= (ranks[pinned] + 0.5 < cuts[:, 1, None]).sum(axis=1)
    lower, upper = _bounds(blocks.lower[0], blocks.upper[-1], domain)
    cuts = cuts[(lower < cuts[:, 0]) & (cuts[:, 0] < upper)]

    # The kernel gives the density of Σx and of the squares. Lattice points have cells of 1 × 2.
    counted = domain.discrete and not np.isnan(study.mean)
    constant = 0.0 if np.isnan(study.mean) or head.mean_half or counted else np.log(n)
    if head.order == 2 and not head.squares_half:
        constant += np.log(2 if counted else 2 * (n - 1) * study.sd)
    centre = values.mean() if len(values) else 0.0
    return head._replace(
        pinned=len(values),
        pinned_mean=centre,
        pinned_squares=((values - centre) ** 2).sum(),
        pinned_variance=step**2 / 12,
        lower=lower,
        upper=upper,
        constant=constant,
    ), cuts
