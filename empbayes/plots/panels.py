"""One function for each panel."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from scipy.ndimage import gaussian_filter
from scipy.special import ndtri

from empbayes._base.arrays import Array
from empbayes.fitting import Fit
from empbayes.kernels.capabilities import Locates
from empbayes.plots.canvas import ALERT, MODEL, PALE, PLAIN, RAW, finish, short, span
from empbayes.plots.check import VERDICTS, Check
from empbayes.plots.view import View
from empbayes.priors import ConditionalPrior, DiscretePrior

DOTS, BAND_STEPS = 3000, 10
GREYS = LinearSegmentedColormap.from_list("rows", ["white", "#555d66"])


def data(axes: Axes, view: View) -> None:
    count = view.y.shape[1]
    shown = view.axes if count == view.dimension else list(range(min(count, 2)))
    y, predicted = (_complete(values[:, shown]) for values in (view.y, view.predicted))
    names = [short(view.y_names(count)[axis]) for axis in shown]
    label = "observations" if view.unit_model else "rows"
    if len(shown) == 1:
        _histogram(axes, y[:, 0], predicted[:, 0], label)
        names.append("density")
    elif len(y):
        _contours(axes, y, predicted, label)
    finish(axes, "The data and the fitted density", *names)


def _complete(values: Array) -> Array:
    return values[np.isfinite(values).all(axis=1)]


def _density(values: Array, edges: Array) -> Array:
    return np.asarray(np.histogram(values, edges)[0] / np.diff(edges) / max(len(values), 1))


def _histogram(axes: Axes, y: Array, predicted: Array, label: str) -> None:
    (low, high), bins = span(y), int(np.clip(1.5 * len(y) ** 0.5, 8, 70))
    if (predicted == predicted.round()).all():
        step = np.ceil((high - low) / max(bins, 40))
        edges = fine = np.arange(max(np.ceil(low), y.min()), high + step + 1, step) - 0.5
        curve, marker = _density(predicted, fine), "."
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        edges, fine = np.linspace(low, high, bins + 1), np.linspace(low, high, 241)
        curve, marker = gaussian_filter(_density(predicted, fine), 1.5), ""
    axes.stairs(_density(y, edges), edges, fill=True, color=PALE, label=label)
    axes.plot((fine[1:] + fine[:-1]) / 2, curve, color=MODEL, marker=marker, label="fitted")


def _contours(axes: Axes, y: Array, predicted: Array, label: str) -> None:
    box = [span(column) for column in y.T]
    if len(y) > DOTS:
        counts, across, up = np.histogram2d(y[:, 0], y[:, 1], 50, box)
        axes.pcolormesh(across, up, counts.T, cmap=GREYS, norm=PowerNorm(0.6), rasterized=True)
    else:
        _dots(axes, y, RAW, label)
    counts, across, up = np.histogram2d(predicted[:, 0], predicted[:, 1], 90, box)
    heights = gaussian_filter(counts, 1.5 if len(predicted) > 100_000 else 2.5)
    ordered = np.sort(heights.ravel())
    levels = np.unique(ordered[np.searchsorted(ordered.cumsum(), np.array([0.1, 0.5]) * ordered.sum())])
    middles = [(edges[1:] + edges[:-1]) / 2 for edges in (across, up)]
    axes.contour(*middles, heights.T, levels, colors=MODEL, linewidths=1.3)
    axes.plot([], [], color=MODEL, label=f"fitted: 50% and 90% of {label}")
    axes.set(xlim=box[0], ylim=box[1])


def _dots(axes: Axes, points: Array, colour: str, label: str) -> None:
    points = points[:DOTS]
    size, alpha = (20, 0.8) if len(points) < 300 else (6, 0.45)
    axes.scatter(
        points[:, 0],
        points[:, 1],
        size,
        color=colour,
        alpha=alpha,
        linewidths=0,
        label=label,
        rasterized=True,
    )


def prior(axes: Axes, view: View) -> None:
    given, shown = view.result.prior, view.axes
    if isinstance(given, DiscretePrior):
        points, shares, rest = given.points[:, shown], given.weights, np.empty((0, len(shown)))
        rest_share = 0.0
    else:
        # Values that recur among the draws are point masses, whatever kind of prior gave them.
        drawn = view.prior_draws[..., shown].swapaxes(0, 1).reshape(-1, len(shown))
        _, first, labels, counts = np.unique(drawn.sum(axis=1), True, True, True)
        recurs = counts > 0.002 * len(drawn)
        points, shares, rest = drawn[first[recurs]], counts[recurs] / len(drawn), drawn[~recurs[labels]]
        rest_share = len(rest) / len(drawn)
    reach, largest = view.reach[:, shown], shares.max(initial=0)
    far = ((points < reach[0]) | (points > reach[1])).any(axis=1)
    if far.any():
        _far_atoms(axes, points[far].clip(*reach), shares[far], largest)
        points, shares = points[~far], shares[~far]
    if len(shown) == 1:
        _line_prior(axes, points[:, 0], shares, rest[:, 0], rest_share)
        if len(rest) and view.population:
            _band(axes, view, rest[:, 0])
    else:
        if len(rest):
            _dots(axes, rest, MODEL, "draws")
            box = [span(column) for column in np.vstack([rest, points]).T]
            axes.set(xlim=box[0], ylim=box[1])
        if len(points):
            areas = _areas(shares, largest)
            colour, label = ALERT if len(rest) else MODEL, "exact points, with area for their share"
            axes.scatter(points[:, 0], points[:, 1], areas, color=colour, alpha=0.6, lw=0, label=label)
    names = [f"true {short(view.theta_names[axis])}" for axis in shown]
    names += ["density" if len(rest) else f"share of {view.noun}s"]
    if isinstance(view.result, Fit) and view.rows is None and not isinstance(given.kernel, Locates):
        _compress(axes, points)
    title = "The prior: how true values are spread"
    if isinstance(given, ConditionalPrior):
        title = (
            f"The prior, over all {view.noun}s"
            if view.has_sample
            else f"The prior, before each {view.noun}'s shift and scale"
        )
    finish(axes, title, *names[:2])


def _band(axes: Axes, view: View, draws: Array) -> None:
    """For each of a few stretches, the interval of its mean density."""
    assert view.population
    first, last = np.quantile(draws, [0.005, 0.995])
    edges = np.linspace(first, last, BAND_STEPS + 1)
    shares = [view.population.prob(above=a, below=b, level=view.level)[1:] for a, b in pairwise(edges)]
    low, high = np.transpose(shares) / (np.diff(edges) + 1e-300)
    axes.stairs(high, edges, baseline=low, fill=True, color=PALE, zorder=0, label=f"{view.level:.0%} band")
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.03 * high.max()))


def _areas(shares: Array, largest: float) -> Array:
    return 3 + 400 * shares / max(largest, 0.1)


def _far_atoms(axes: Axes, edges: Array, shares: Array, largest: float) -> None:
    """Atoms that may stand for infinity, at the edge that they lie beyond."""
    edges, which = np.unique(edges, axis=0, return_inverse=True)
    shares, label = np.bincount(which, shares), f"{shares.sum():.1%} further out, perhaps at infinity"
    if edges.shape[1] == 1:
        axes.vlines(edges[:, 0], 0, shares, color=ALERT, linestyles=":")
        axes.plot(edges[:, 0], shares, "D", color=ALERT, markersize=5, label=label)
    else:
        areas = _areas(shares, largest)
        axes.scatter(edges[:, 0], edges[:, 1], areas, color=ALERT, marker="D", alpha=0.6, lw=0, label=label)


def _compress(axes: Axes, points: Array) -> None:
    """Without rows nothing shows which atoms stand for infinity, so a very wide axis turns logarithmic."""
    for values, set_scale in zip(points.T, (axes.set_xscale, axes.set_yscale), strict=False):
        near = max(np.sort(np.abs(values))[len(values) // 4], 1)
        if 100 * near < np.abs(values).max():
            set_scale("symlog", linthresh=10 ** np.ceil(np.log10(near)))


def _line_prior(axes: Axes, points: Array, shares: Array, rest: Array, rest_share: float) -> None:
    if not len(rest):
        axes.vlines(points, 0, shares, color=MODEL)
        axes.plot(points, shares, "o", color=MODEL, markersize=4)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        # The prior's defensive components would otherwise set the range.
        edges = np.linspace(*span(rest.clip(*np.quantile(rest, [0.001, 0.999]))), 201)
        curve = rest_share * gaussian_filter(_density(rest, edges), 2 if len(rest) > 100_000 else 4)
        axes.fill_between((edges[1:] + edges[:-1]) / 2, curve, facecolor=(MODEL, 0.3), edgecolor=MODEL)
        for point, share in zip(points, shares, strict=True):
            axes.axvline(point, color=ALERT, label=f"{share:.0%} at exactly {point:.3g}")
    axes.set_ylim(bottom=0)


def shrinkage(axes: Axes, view: View) -> None:
    raw, mean = view.estimates.values[:, view.axes], view.moments[0][:, view.axes]
    reach = view.reach[:, view.axes]
    mean = np.where((mean < reach[0]) | (mean > reach[1]), np.nan, mean)
    names = [short(view.theta_names[axis]) for axis in view.axes]
    if len(names) == 1:
        _dots(axes, np.hstack([raw, mean]), MODEL, f"{view.noun}s")
        limits = span(raw)
        axes.plot(limits, limits, "--", color=RAW, linewidth=1, label="unchanged")
        axes.set(xlim=limits, ylim=span(np.append(raw, mean[~np.isnan(raw)])))
        names = [f"raw {names[0]}", f"denoised {names[0]}"]
    else:
        _dots(axes, raw, RAW, "raw")
        _dots(axes, mean, MODEL, "denoised")
        box = [span(column) for column in np.vstack([raw, mean]).T]
        axes.set(xlim=box[0], ylim=box[1])
    share = view.estimates.peakless.mean()
    finish(axes, "Raw and denoised" + f" ({share:.0%} have no raw value)" * bool(share >= 0.005), *names)


def intervals(axes: Axes, view: View) -> None:
    top, axis = view.leaders, view.axes[0]
    places = np.arange(len(top.rows))
    low, mean, high = (values.clip(*view.reach[:, axis]) for values in (top.low, top.mean, top.high))
    axes.hlines(places, low, high, color=MODEL)
    axes.plot(mean, places, "o", color=MODEL, markersize=4, label=f"denoised, {view.level:.0%} interval")
    cut = np.array([low != top.low, mean != top.mean, high != top.high])
    if cut.any():
        ends, heights = np.array([low, mean, high])[cut], places[cut.nonzero()[1]]
        axes.plot(ends, heights, "D", color=ALERT, markersize=5, label="further out")
    if np.isfinite(top.raw).any():
        axes.plot(top.raw, places, "x", color=RAW, markersize=5, label="raw")
    if view.null is not None and top.low.min() <= view.null[axis] <= top.high.max():
        axes.axvline(view.null[axis], color=PALE, zorder=0)
    axes.set_yticks(places, [short(label, 24) for label in top.labels], fontsize=8, **PLAIN)
    axes.set_ylim(len(places) - 0.3, -0.7)
    title = f"Top {view.noun}s" + " (intervals too narrow)" * (not view.posterior)
    finish(axes, title, short(view.theta_names[axis]), "")


def convergence(axes: Axes, view: View) -> None:
    fit = view.result
    assert isinstance(fit, Fit)
    gaps = np.array([record.gap for record in fit.history]).clip(max(fit.outline.tol / 1000, 1e-16))
    rounds, rows = np.array([(record.iteration, record.rows) for record in fit.history]).T
    marker = "." if len(gaps) < 100 else ""
    for some, colour, label in (rows != rows[-1], RAW, "on binned rows"), (rows == rows[-1], MODEL, "gap"):
        if some.any():
            axes.semilogy(rounds[some], gaps[some], color=colour, marker=marker, label=label)
    axes.axhline(fit.outline.tol, color=RAW, linestyle="--", linewidth=1, label="tolerance")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    finish(axes, "Converged" if fit.converged else "NOT converged", "iteration", "distance from the best fit")


def residuals(axes: Axes, check: Check) -> None:
    count = len(check.scores)
    expected = ndtri((np.arange(count) + 0.5) / count)
    kept = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 120)))
    kept = kept[np.abs(expected[kept]) < 2.5]  # further out, a rank among a few copies says nothing
    axes.axline((0, 0), slope=1, color=RAW, linestyle="--", linewidth=1, label="if the errors are right")
    axes.plot(expected[kept], np.sort(check.scores)[kept], ".", color=MODEL, label="rows")
    axes.set(xlim=(-3, 3), ylim=(-3, 3))
    title = f"Residuals: {check.overall.scatter:.2f} × the stated errors"
    finish(axes, title, "expected quantile", "observed quantile")


def scatter(axes: Axes, check: Check) -> None:
    noise, found, low, high = np.array(check.bands).T
    axes.vlines(noise, low, high, color=PALE, linewidth=10, label="range if the errors are right")
    axes.axhline(1, color=RAW, linestyle="--", linewidth=1)
    axes.scatter(noise, found, color=[ALERT if band.side else MODEL for band in check.bands], zorder=3)
    axes.set(xscale="log", xlim=(noise.min() / 1.4, noise.max() * 1.4))
    axes.set_ylim(min(0.5, found.min() - 0.1, low.min()), max(1.5, found.max() + 0.1, high.max()))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if noise.max() < 100 * noise.min() else (1,)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter(NullFormatter())
    finish(axes, VERDICTS[check.verdict], "noise level, against the typical row", "spread ÷ expected spread")
