"""Intervals that assume nothing about the prior's shape: a figure's range over all priors that fit.

This is Ignatiadis and Wager's (2022) F-localization, with a likelihood ratio for the localization. The set
allows two more degrees of freedom than the NPMLE has atoms, where a regular figure would need one in all.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import chdtri

from empbayes._base.arrays import Array, check_number
from empbayes._base.errors import InputError
from empbayes.data import Accuracy, Rows, compress
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.general import likelihood_of
from empbayes.kernels.locating import located
from empbayes.numerics import Box, Link
from empbayes.numerics.likelihood_set import LikelihoodSet, linear, ratio
from empbayes.priors import DiscretePrior

MOST_ROWS, MOST_NUMBERS = 3000, 50_000_000  # more rows are binned; and the most likelihoods to hold
MOST_NODES, STEP = 400, 0.125  # among the rows, and the step between them in noise widths
OUTWARD = np.append(np.arange(1, 33) / 4, np.geomspace(9, 1e9, 17))  # further nodes, in noise widths
FEWEST_DF, APART = 3, 1.0  # and the noise widths between atoms that count as two
PROBES = 100  # of the function, between two nodes
CPU = torch.device("cpu")


class Localization:
    """The priors on a fine grid, within `box`, that fit some rows."""

    def __init__(self, data: Dataset, prior: DiscretePrior, box: Box) -> None:
        if prior.dimension > 1:
            raise InputError(f"confidence is for a theta that is one number, and this has {prior.dimension}.")
        with data.naming_rows():
            rows = located(data.kernel, data.to_fit(), box, CPU)
            if len(rows) > MOST_ROWS and (bins := compress(rows, Accuracy.COARSE, data.kernel)) is not None:
                rows = located(data.kernel, bins, box, CPU)
        self._data, self._rows, self._box, self._prior = data, rows, box, prior
        self._df = max(min(_distinct_atoms(prior, rows, box) + 2, len(rows) - 1), FEWEST_DF)
        self._nodes = np.union1d(node_grid(rows, box), np.append(prior.points, box.clip(np.zeros((1, 1)))))
        self._set = self._on(self._nodes)

    def _on(self, nodes: Array) -> LikelihoodSet:
        if len(nodes) * len(self._rows) > MOST_NUMBERS:
            raise InputError(
                f"confidence needs {len(nodes):,} likelihoods for each of {len(self._rows):,} rows, over "
                f"the limit of {MOST_NUMBERS:,} in all. Use a sample of the rows."
            )
        start = np.bincount(np.searchsorted(nodes, self._prior.points[:, 0]), self._prior.weights, len(nodes))
        return LikelihoodSet(_likelihoods(self._data, self._rows, nodes), self._rows.weights, start)

    def interval(
        self, function: Callable[[Array], Any], given: Dataset | None, level: float
    ) -> tuple[float, float]:
        check_number("level", level, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.95")
        nodes, within, nats = self._nodes, self._set, chdtri(self._df, 1 - level) / 2
        spikes = _spikes(function, nodes)
        more = [spikes, _jumps(function, np.union1d(nodes, spikes))]
        if given is not None:
            own = located(given.kernel, given.rows, self._box, CPU)
            if not self._rows.centres.min() <= own.centres[0, 0] <= self._rows.centres.max() or (
                own.widths[0, 0] < self._rows.widths.min() / 2
            ):
                more.append(node_grid(own, self._box))
        if len(extra := np.concatenate(more)):
            within = self._on(nodes := np.union1d(nodes, extra))
        values = _values(function, nodes)
        weights = np.ones(len(nodes)) if given is None else _likelihoods(given, given.rows, nodes)[:, 0]
        with np.errstate(invalid="ignore"):
            terms = np.where(weights > 0, values * weights, 0)
        # A trace of weight costs no likelihood, so a figure that grows without limit has no end on that side.
        runs_off = _running_off(terms, self._box)
        terms = np.where(np.isfinite(terms), terms, 0)
        if runs_off:
            usual = np.abs(terms[within.best > 0]).max() + np.median(np.abs(terms))
            terms = terms.clip(-1e6 * usual, 1e6 * usual)
        ends = within.ends(linear(terms) if given is None else ratio(terms, weights), nats)
        low, high = (np.clip(ends, values.min(), values.max()) + 0.0).tolist()
        return -math.inf if -1 in runs_off else low, math.inf if 1 in runs_off else high


def given_row(data: Dataset, given: Mapping[str, Any]) -> Dataset:
    """One row like those of `data`. A column that they all share need not be given again."""
    if not isinstance(given, Mapping) or "y" not in given:
        raise InputError('given must describe one row, as in given={"y": 2} or given={"y": 2, "se": 0.5}.')
    columns = {name: values for name, values in given.items() if name != "y"}
    for name in data.given - columns.keys():
        if (own := data.rows.columns.get(name)) is None or own.size > 1:
            raise InputError(f"The fitted rows differ in {name}, so given needs it too.")
        columns[name] = own.item()
    row = Dataset.check(data.kernel, np.reshape(given["y"], -1), None, columns)
    if len(row.rows) > 1 or not row.fitted.all():
        raise InputError("given must be one row, with a y that is present and has some error.")
    return row


def _distinct_atoms(prior: DiscretePrior, rows: Rows, box: Box) -> int:
    """Atoms closer than the noise can tell are one. A solver leaves such pairs where the fit is flat."""
    link, count, last = Link(box), 0, -math.inf
    centres, widths = (part[:, 0] for part in link.bumps(box.clip(rows.centres), rows.widths))
    for place in np.sort(link.inverse(prior.points)[:, 0]):
        if place - last > APART * widths[np.abs(centres - place).argmin()]:
            count, last = count + 1, place
    return count


def node_grid(rows: Rows, box: Box, most: int = MOST_NODES) -> Array:
    """Even on the link's real line where the rows are, and then ever wider out to the bounds."""
    link = Link(box)
    centres, widths = (part[:, 0] for part in link.bumps(box.clip(rows.centres), rows.widths))
    order = np.argsort(centres)
    centres, widths = centres[order], widths[order]
    # Each gap between rows gets nodes for its length in noise widths, up to eight of them.
    lengths = np.minimum(np.diff(centres) / np.minimum(widths[1:], widths[:-1]), 8)
    places = np.append(0, lengths.cumsum())
    inside = np.interp(np.linspace(0, places[-1], min(int(places[-1] / STEP) + 2, most)), places, centres)
    line = np.concatenate([centres[0] - widths[0] * OUTWARD, inside, centres[-1] + widths[-1] * OUTWARD])
    ends = np.append(box.low, box.high)
    return np.unique(np.append(link.values(line[:, None]), ends[np.isfinite(ends)]))


def _likelihoods(data: Dataset, rows: Rows, nodes: Array) -> Array:
    likelihood = likelihood_of(data.kernel, replace(rows, known=None), CPU)
    with torch.no_grad(), data.naming_rows():
        logs = likelihood.log_prob(torch.from_numpy(nodes)[:, None, None]).nan_to_num(-math.inf)
    return (logs - logs.amax(dim=0)).exp().numpy()


def _values(function: Callable[[Array], Any], nodes: Array) -> Array:
    with np.errstate(all="ignore"):
        values = np.asarray(function(nodes.copy()), np.float64)
    if values.shape != nodes.shape or np.isnan(values).any():
        raise InputError(
            "The function must take an array of values of theta, and return a number for each that theta "
            "can take, as `lambda theta: theta > 0` does."
        )
    return values


def _spikes(function: Callable[[Array], Any], nodes: Array) -> Array:
    """Where the function goes well beyond its values at the two nodes around, as a narrow indicator does."""
    places = nodes[:-1, None] + np.diff(nodes)[:, None] * np.linspace(0, 1, PROBES)
    values = (
        _values(function, places.clip(nodes[0], nodes[-1]).ravel()).reshape(places.shape).clip(-1e300, 1e300)
    )
    found = []
    for sided in values, -values:
        beyond = sided.max(axis=1) - sided[:, [0, -1]].max(axis=1) > 0.5 * np.ptp(sided, axis=1)
        found.append(places[beyond, sided[beyond].argmax(axis=1)])
    return np.concatenate(found)


def _jumps(function: Callable[[Array], Any], nodes: Array) -> Array:
    """Both sides of each step in the function, since the extreme priors put atoms just there."""
    steps = np.pad(np.abs(np.diff(_values(function, nodes).clip(-1e300, 1e300))), 1, "edge")
    at = np.flatnonzero(steps[1:-1] > 5 * np.maximum(steps[2:], steps[:-2]))
    low, high = nodes[at], nodes[at + 1]
    for _ in range(30 if len(at) else 0):
        middle = (low + high) / 2
        left, centre, right = (_values(function, each) for each in (low, middle, high))
        is_before = np.abs(centre - left) < np.abs(right - centre)
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return np.append(low, high)


def _running_off(terms: Array, box: Box) -> set[int]:
    """The signs of the infinities that the terms reach, or are still heading for at an open end."""
    found = set(np.sign(terms[np.isinf(terms)]).astype(int).tolist())
    for bound, outward in (box.low[0], terms[5::-1]), (box.high[0], terms[-6:]):
        if np.isinf(bound) and (np.abs(outward[1:]) / 1.001 > np.abs(outward[:-1])).all():
            found.add(int(np.sign(outward[-1])))
    return found
