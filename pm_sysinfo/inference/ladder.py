"""Pictures of the gaps: a ladder from each ELBO up to log Z, and the variables that carry a gap."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pm_sysinfo.core.plotting import COLOURS
from pm_sysinfo.inference.advice import GOOD_GAP
from pm_sysinfo.inference.evidence import Evidence
from pm_sysinfo.inference.tables import estimate, number, plain, two_lines

if TYPE_CHECKING:
    from pm_sysinfo.inference.comparison import Comparison

# The scale is linear within _UNIT nats of the top, logarithmic below, and ends at _DEEPEST.
_UNIT, _DEEPEST = 0.02, 1e9
# The share of the width that rungs take. In the rest, lines lead to the notes.
_RUNGS = 0.8
_MOST_BARS = 6


def colour_of(comparison: "Comparison", label: Any) -> str:
    return COLOURS[list(comparison.table.index).index(label) % len(COLOURS)]


def height(nats: Any) -> Any:
    """Where a rung so many nats below the top is drawn."""
    return -np.arcsinh(np.clip(nats, -_DEEPEST, _DEEPEST) / _UNIT)


def draw_ladder(axes: Axes, comparison: "Comparison") -> None:
    """Bars are two standard errors of an ELBO, and the grey band is two of log Z."""
    table = comparison.table.astype(dict.fromkeys(["elbo", "elbo_se", "kl_gap", "kl_gap_se"], float))  # even if empty
    evidence = comparison.log_evidence
    finite = np.isfinite(table.elbo)
    # An improper prior leaves the gaps known. Without even those, only differences between ELBOs are.
    has_top = bool(np.isfinite(evidence.value) or np.isfinite(table.kl_gap).any())
    depths = table.kl_gap if has_top else table.elbo[finite].max() - table.elbo
    depths = depths.mask(table.elbo == -np.inf, np.inf).sort_values(kind="stable")
    errors = 2 * table.elbo_se.where(np.isfinite(table.elbo_se), 0)
    shared = np.sqrt((table.kl_gap_se**2 - table.elbo_se**2).clip(lower=0)).max()
    band = 2 * np.nan_to_num(evidence.se if np.isfinite(evidence.value) else shared, posinf=_DEEPEST)

    on_scale = depths[depths < _DEEPEST]
    reach = max([1.0, *(1.5 * (on_scale + errors[on_scale.index]))])
    floor = height(reach) * (1.2 if (depths >= _DEEPEST).any() else 1)
    ceiling = max(-0.06 * floor, 1.1 * height(min([-band, *(on_scale - errors[on_scale.index])])))
    _scale(axes, reach, floor, ceiling, "nats below " + ("log Z" if has_top else "the best ELBO"))
    notes = [(0.0, _RUNGS if has_top else np.nan, *_top_note(evidence, has_top), "0.15")]
    if has_top:
        is_trusted = evidence.reliable or (table.verdict != "unreliable").any()
        axes.axhline(0, 0, _RUNGS, color="0.15", linestyle="-" if is_trusted else "--")
        axes.axhspan(height(band), height(-band), 0, _RUNGS, color="0.5", alpha=0.3, linewidth=0)
        if is_trusted:
            axes.axhline(height(GOOD_GAP), 0, _RUNGS, color="0.4", linestyle=":", linewidth=1)
    for place, (label, depth) in enumerate(depths.items()):
        row, colour = table.loc[[label]].iloc[0], colour_of(comparison, label)
        x = _RUNGS * (1 - (place + 0.5) / len(depths))
        y = floor + 0.02 * (ceiling - floor) if depth >= _DEEPEST else height(depth)
        axes.vlines(x, y, 0, color=colour, linewidth=7, alpha=0.25, linestyles=":" if depth >= _DEEPEST else "-")
        axes.plot(x, y, "v" if depth >= _DEEPEST else "o", color=colour, markersize=5, gid="rung")
        if depth < _DEEPEST:
            ends = height(depth + np.array([-1, 1]) * errors[label])
            axes.plot([x, x], ends, "_-", color=colour, markersize=11, linewidth=1.3, gid="error")
        lines = [f"ELBO {estimate(row.elbo, row.elbo_se)}"] if not np.isnan(row.elbo) else ["no ELBO"]
        if has_top and not np.isnan(depth):
            lines.insert(0, f"loses {estimate(depth, row.kl_gap_se)}")
        notes.append((y, x, plain(label, 20), "\n".join(lines), colour))
    _annotate(axes, notes)


def _top_note(evidence: Evidence, has_top: bool) -> tuple[str, str]:
    if np.isfinite(evidence.value):
        return "log Z" if evidence.reliable else "log Z, unreliable", estimate(evidence.value, evidence.se)
    return ("log Z + a constant", "a prior is improper") if has_top else ("no log Z", "so no gap is known")


def _scale(axes: Axes, reach: float, floor: float, ceiling: float, name: str) -> None:
    powers = 10.0 ** np.arange(-1, np.log10(_DEEPEST))
    ticks = [0, *powers[powers <= reach], *-powers[height(-powers) < ceiling]]
    axes.set_yticks(height(np.array(ticks)), [f"{tick:g}" if abs(tick) < 1e4 else f"{tick:.0e}" for tick in ticks])
    axes.set(xlim=(0, 1), ylim=(floor, ceiling), xticks=[], ylabel=name)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _annotate(axes: Axes, notes: list[tuple[Any, float, str, str, str]]) -> None:
    """Notes are evenly spaced and tied to their rungs by lines, so that equal ELBOs do not collide."""
    floor, ceiling = axes.get_ylim()
    notes = sorted(notes, key=lambda note: np.nan_to_num(-note[0], nan=np.inf))
    for place, (y, x, name, detail, colour) in enumerate(notes):
        level = ceiling - (place + 0.25) / len(notes) * (ceiling - floor)
        axes.plot([x, max(x, _RUNGS), 0.97], [y, y, level], color=colour, linewidth=0.6)
        axes.annotate(name, (1, level), va="center", color=colour, weight="bold")
        axes.annotate(detail, (1, level), (0, -8), textcoords="offset points", va="top")


def draw_gap(axes: Axes, comparison: "Comparison", label: Any) -> None:
    """The variables that carry most, the rest together, and the last row, which no one variable carries."""
    gaps = comparison.gaps[label]
    variables = gaps.iloc[:-1].sort_values("nats", ascending=False, kind="stable")
    if len(variables) > _MOST_BARS:
        variables, rest = variables.iloc[: _MOST_BARS - 1], variables.iloc[_MOST_BARS - 1 :]
        together = {"nats": rest.nats.sum(), "se": np.sqrt((rest.se**2).sum())}
        variables = pd.concat([variables, pd.DataFrame(together, [f"({len(rest):,} others)"])])
    # The last row is found by difference from the gap, and so is no better than the evidence.
    is_known = comparison.table.verdict[label] != "unreliable"
    bars = pd.concat([variables, gaps.iloc[-1:] * (1 if is_known else np.nan)])
    nats, errors = (np.where(np.isfinite(x), x, 0) for x in (bars.nats, 2 * bars.se))
    colours, places = [colour_of(comparison, label)] * len(variables) + ["0.6"], -np.arange(len(bars))
    axes.barh(places, nats, 0.6, xerr=errors, color=colours, error_kw={"linewidth": 1})
    axes.axvline(0, color="0.15", linewidth=0.8)
    axes.set_yticks(places, [plain(name, 14) for name in bars.index])
    axes.secondary_yaxis("right").set_yticks(places, [number(x, ".2f" if abs(x) < 100 else ".0f") for x in bars.nats])
    for side in (axes, *axes.child_axes):
        side.spines[[name for name in side.spines if name != "bottom"]].set_visible(False)
        side.tick_params(axis="y", length=0)
    # A good fit's bars stay short: the scale never magnifies noise.
    axes.set(xlim=(None, max(axes.get_xlim()[1], GOOD_GAP)), xlabel="nats")
    axes.set_title(two_lines(label, 20))
    axes.locator_params(axis="x", nbins=3)
