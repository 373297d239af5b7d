"""Tell when y is a count over its exposure or trials, with the error that the usual formula gives."""

from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array

FEWEST_ROWS = 11
SMALL = 20.5  # counts up to this stay whole when y and se are printed with three digits


class Origin(NamedTuple):
    """`top` is the largest that y can be, if it is a plain rate or proportion: inf, 1 or 100."""

    kernel: str | None
    top: float | None = None
    less: int = 0  # 1 if a proportion's error has n − 1 under its root

    @property
    def advice(self) -> str:
        column = "trials" if self.kernel == "binomial" else "exposure"
        return f'for counts use kernel="{self.kernel}" with {column}='


def origin(y: Array, se: Array) -> Origin | None:
    """The formula, if any, that gives whole counts when run backwards on these errors, all above zero."""
    if len(y) < FEWEST_ROWS or np.ptp(se) <= 1e-9 * se.max() or y.min() < 0 or not y.any():
        return None
    with np.errstate(all="ignore"):
        ratios = (y / se)[y > 0]
        # Where y and se are both round numbers, their ratio is often whole and its square with it.
        counts, squares = ratios**2, np.abs(ratios - np.round(ratios)) < 1e-9
        telling = _wholeness(counts[~squares]) or np.mean(np.abs(counts - 1) < 1e-6) > 0.7
        fits = {Origin("poisson", np.inf): _wholeness(counts) if telling else 0.0}
        for top in (top for top in (1.0, 100.0) if y.max() <= top):
            p = y / top
            trials = p * (1 - p) / (se / top) ** 2
            for less in (0, 1):
                # Tiny percentages look just like rates, which are the plainer reading.
                fit = _wholeness((trials + less) * np.minimum(p, 1 - p))
                fits[Origin("binomial", top, less)] = fit * (0.98 if top == 100 else 1)
    return max(fits, key=lambda key: fits[key]) if any(fits.values()) else None


def _wholeness(counts: Array) -> float:
    """From 0, for no sign of whole numbers, to over 1. Rounding blurs large counts, so the small ones decide.

    They must span more than one whole number: z-scores just past 1.96 all have squares near 4.
    """
    ordered = np.sort(counts[counts < 1e9])
    ordered = ordered[ordered > 1e-9]
    if len(ordered) < FEWEST_ROWS:
        return 0.0
    closeness = np.cos(2 * np.pi * ordered) - 2 * (ordered < 0.5)
    small = closeness[: max(np.searchsorted(ordered, max(ordered[0] + 3.5, SMALL)), FEWEST_ROWS)]
    spans = ordered[len(small) - 1] - ordered[0] > 0.75 or small.mean() > 0.999
    return (
        float(small.mean() + closeness.mean() / 2)
        if spans and small.mean() > max(0.7, 3.2 / np.sqrt(len(small)))
        else 0.0
    )
