"""Tell when errors were computed from y itself, as a proportion's Wald error is.

Such an error gives away the row's own noise. A prior that depends on it predicts y very well and theta very
badly, and no held-out likelihood can see that.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit

from empbayes._base.arrays import Array

FEWEST_ROWS = 11


class Origin(NamedTuple):
    """`top` is the largest that y can be, if it is a plain rate or proportion: inf, 1 or 100."""

    kernel: str | None
    top: float | None = None
    less: int = 0  # 1 if a proportion's error has n − 1 under its root

    @property
    def advice(self) -> str:
        kernels = {"binomial": 'kernel="binomial" with trials=', "poisson": 'kernel="poisson" with exposure='}
        return f"for counts use {kernels.get(self.kernel or '') or ' or '.join(kernels.values())}"


def origin(y: Array, se: Array) -> Origin | None:
    """What the errors of these rows, all above zero, seem to be computed from. None if not from y."""
    if len(y) < FEWEST_ROWS or np.ptp(se) <= 1e-9 * se.max():
        return None
    with np.errstate(all="ignore"):
        found = _whole_counts(y, se)
    if found is None and _too_close(y, se):
        return Origin(None)
    return found


def _whole_counts(y: Array, se: Array) -> Origin | None:
    """Whether the usual formulas, run backwards, give whole numbers."""
    fits = {}
    if y.min() >= 0 and y.any():
        ratios = (y / se)[y > 0]
        # Where y and se are both round numbers, their ratio is often whole and its square with it.
        counts, squares = ratios**2, np.abs(ratios - np.round(ratios)) < 1e-9
        telling = _wholeness(counts[~squares]) or np.mean(np.abs(counts - 1) < 1e-6) > 0.7
        fits[Origin("poisson", np.inf)] = _wholeness(counts) if telling else 0.0
    for top in (1.0, 100.0):
        if y.min() >= 0 and y.max() <= top:
            p = y / top
            trials = p * (1 - p) / (se / top) ** 2
            rarer = np.minimum(p, 1 - p)
            for less in (0, 1):
                fits[Origin("binomial", top, less)] = _wholeness((trials + less) * rarer)
    # Tiny percentages look just like rates, which are the plainer reading.
    fits = {key: fit * (0.98 if key.top == 100 else 1) for key, fit in fits.items()}
    # On a log or logit scale. A whole 1 / se² alone is no sign: any mean of n values has that.
    if y.min() < 0 and _wholeness(se**-2.0):
        fits[Origin("poisson")] = _wholeness(se**-2.0 / np.exp(y))
    if np.abs(y).max() < 30:
        fits[Origin("binomial")] = min(_wholeness(1 / (se**2 * expit(side * y))) for side in (1, -1))
    return max(fits, key=lambda key: fits[key]) if any(fits.values()) else None


def _wholeness(counts: Array) -> float:
    """From 0, for no sign of whole numbers, to over 1. Rounding blurs the large ones most."""
    ordered = np.sort(counts[(counts > 0.5) & (counts < 1e9)])
    closeness = np.cos(2 * np.pi * ordered)
    for share in (1, 0.3, 0.1):
        part = closeness[: int(share * len(ordered))]
        if len(part) >= FEWEST_ROWS and part.mean() > max(0.6, 3.2 / np.sqrt(len(part))):
            return float(part.mean() + closeness.mean() / 2)
    return 0.0


def _too_close(y: Array, se: Array) -> bool:
    """Whether rows next to each other in se have y closer than independent noise allows, however linked."""
    _, first = np.unique(y + 1j * se, return_index=True)
    gaps = np.diff(np.unique(y))
    # Repeated rows are no sign, unless they lie on the lattice of a count.
    lattice = 4 * len(first) < len(y) and len(gaps) > 1 and np.median(gaps) < 1.2 * gaps.min()
    order = np.random.default_rng(0).permutation(np.arange(len(y)) if lattice else first)
    if len(order) < FEWEST_ROWS:
        return False
    apart = [
        np.diff(y[rows]) ** 2 / (se[rows][1:] ** 2 + se[rows][:-1] ** 2)
        for rows in (order[np.argsort(se[order], kind="stable")], order)
    ]
    for share in (0.1, 0.5):
        near, anywhere = (np.mean(squares < chdtri(1, 1 - share)) for squares in apart)
        # Errors that are merely overstated bring all pairs close, not only neighbours.
        if near > max(share, anywhere) + 0.08 + 4 * np.sqrt(share * (1 - share) / len(order)):
            return True
    return False
