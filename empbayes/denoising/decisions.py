"""Choose rows so that few are chosen wrongly, and say what the chosen ones add up to."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from empbayes._base.arrays import Index, Mask, check_number
from empbayes._base.errors import InputError
from empbayes.denoising.population.figures import Estimate, check_level
from empbayes.denoising.rates import counted, running_mean

if TYPE_CHECKING:
    from empbayes.denoising.posterior import Posterior


def chosen_rows(chosen: Any, rows: int) -> Index:
    """From a mask or from row numbers."""
    values: Mask = np.asarray(chosen)
    if values.dtype == bool and values.shape == (rows,):
        return np.flatnonzero(values)
    if values.ndim == 1 and (not values.size or values.dtype.kind in "iu"):
        index = values.astype(np.intp)
        if ((index >= 0) & (index < rows)).all() and len(np.unique(index)) == len(index):
            return index
    raise InputError(
        f"chosen must be True or False for each of the {rows:,} rows, or distinct row numbers from 0; got "
        f"{values.dtype} values of shape {values.shape}."
    )


def total(post: Posterior, chosen: Any, level: float) -> Estimate:
    index, weights = chosen_rows(chosen, post._posteriors.rows), post.data.rows.weights
    if post._transforms:
        raise InputError("A total's interval allows for the prior's error only before a transform.")
    check_level(level)
    sums, variances = (weights[index] @ part[index] for part in post._moments)
    low = high = 0 * sums
    if post.is_fitted and (noisy := index[post._moments[1][index].any(axis=1)]).size:
        low, high = post.population._moves(noisy, weights[noisy], level)
    reach = np.sqrt(((high - low) / 2) ** 2 + ndtri((1 + level) / 2) ** 2 * variances)
    ends = sums + (low + high) / 2 + np.outer([-1, 1], reach)
    return Estimate.of(np.vstack([sums, ends]), post._posteriors.shape)


def select(post: Posterior, above: Any, below: Any, top: float | None, fdr: float) -> Mask:
    check_number("fdr", fdr, lambda v: 0 < v < 1, "a number between 0 and 1, such as 0.1")
    if sum(each is not None for each in (above, below, top)) != 1:
        raise InputError("select needs just one of above=, below= and top=.")
    if top is not None:
        check_number("top", top, lambda v: 0 < v < 1, "a share between 0 and 1, such as 0.05")
        rows = post._posteriors.rows
        wrong = 1 - post.prob_top(max(round(top * rows), 1)).reshape(rows, -1)
    else:
        name, side, value = ("above", 0, above) if below is None else ("below", 2, below)
        sides = post._posteriors.sides(cuts := post._cuts(name, value))
        wrong = sides[side] + sides[1]
        if post._signs is not None and post.learned.nulls is not None and not post._transforms:
            wrong = np.maximum(wrong, post._signs.doubts(cuts)[side])  # exact nulls are wrong too
        elif post._transforms and post.learned.nulls is not None:
            null = np.asarray(post.learned.null, np.float64).reshape(1, *post.prior.shape)
            plain = post.learned.posterior(post.data)
            for function, *_ in post._transforms:
                null = np.asarray(function(null), np.float64)
            fails = (1 - side) * (null.reshape(1, -1) - cuts) <= 0
            wrong = 1 - (1 - wrong) * (1 - fails * plain._null.lfdr.min(axis=1, keepdims=True))
    return (running_mean(wrong, counted(post.data)) <= fdr).reshape(-1, *post._posteriors.shape)
