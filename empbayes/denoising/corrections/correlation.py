"""One correlation of the noise for all rows, as when the columns come from the same donors or users.

Correlated noise looks much like small effects that the columns share. The stated errors tell the two apart:
noise has exactly their size, so what it adds along one direction it must take from another.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import chdtri, ndtr, ndtri, stdtr, stdtrit

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.denoising.multivariate.covariance import toward_common
from empbayes.kernels import Dense, NormalLikelihood, NormalNoise, pair_cost
from empbayes.kernels.dataset import Dataset, check_coordinates
from empbayes.priors import FactorMixturePrior

ROWS_A_COORDINATE = 10  # the fewest to learn from; with fewer, the estimate's own error makes false calls
BULK, TRIMMINGS = 0.6, 6  # the first estimate's ellipse holds this share of noise, and is set so many times
LEAST_EIGENVALUE = 1e-4
MOST_VALUES, FEWEST_ROWS = 100_000, 100  # to notice a correlation
SIGMAS, SLACK = 3.3, 0.04  # a scatter counts as small if it is so many errors, and this much, below one
FARTHEST = 6.0  # in normal z-scores; beyond it a t's tail no longer widens an error


def z_scores(data: Dataset) -> Array:
    """Of the fitted rows under normal noise, about each column's median. NaN where a value is missing."""
    assert isinstance(data.kernel, NormalNoise)
    rows = data.select(data.fitted)
    se = data.kernel.normal_noise(rows)[0]
    y = np.where(np.isfinite(se), rows.y, np.nan)
    return np.asarray(((y - np.nanmedian(y, axis=0)) / se).clip(-1e50, 1e50))


def first_estimate(data: Dataset) -> Array:
    """From the rows inside an ellipse of the estimate's own shape, which leaves that shape as it is."""
    check_coordinates(data.kernel, data.select(data.fitted))
    z, weights = z_scores(data), data.rows.weights[data.fitted]
    seen, corr = ~np.isnan(z), np.eye(z.shape[1])
    if ((seen.T * weights) @ seen).min() < (fewest := ROWS_A_COORDINATE * len(corr)):
        raise InputError(
            f'corr="estimate" needs at least {fewest:,} rows with each pair of these {len(corr)} columns. '
            "Give corr as a matrix, or leave it out."
        )
    z = np.nan_to_num(z)
    for _ in range(TRIMMINGS):
        distances = np.vecdot(z @ np.linalg.inv(corr), z) / chdtri(seen.sum(axis=1), 1 - BULK)
        kept = weights * (distances <= max(np.quantile(distances, min(fewest / len(z), 1)), 1))
        squares = ((z**2).T * kept) @ seen + 1e-100
        corr = as_correlation((z.T * kept) @ z / np.sqrt(squares) / np.sqrt(squares.T))
    return corr


def as_correlation(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    matrix = vectors * np.maximum(values, LEAST_EIGENVALUE) @ vectors.T
    scales = np.sqrt(matrix.diagonal())
    corr = (matrix + matrix.T) / 2 / scales / scales[:, None]
    np.fill_diagonal(corr, 1)
    return np.asarray(corr)


def with_correlation(table: NormalLikelihood, corr: Array) -> NormalLikelihood:
    se = table.variances.sqrt()
    return replace(table, covs=table.tensor(corr) * se[:, :, None] * se[:, None])


def em_step(table: NormalLikelihood, prior: FactorMixturePrior, corr: Array) -> Array:
    """The errors' expected outer product, over their stated sizes, as a correlation."""
    table = with_correlation(table, corr)
    change = table.y.new_zeros(corr.shape)
    for piece in table.pieces(pair_cost(table, 0) * len(prior)):
        parts, se = list(prior.convolutions(piece)), piece.variances.sqrt()
        total = torch.cat([found.log_marginal for _, found in parts]).logsumexp(dim=0)
        for _, found in parts:
            assert isinstance(found, Dense)
            shares, scores = (found.log_marginal - total).exp() * piece.weights, found.score * se
            change += (scores * shares[:, :, None]).flatten(0, 1).T @ scores.flatten(0, 1)
            shares = shares if piece.noises > 1 else shares.sum(dim=1, keepdim=True)
            change -= torch.tensordot(shares, found.information * se[:, :, None] * se[:, None], 2)
    return as_correlation(corr + corr @ change.cpu().numpy() @ corr / table.count)


def pooled(corr: Array, rows: float) -> Array:
    """The entries drawn toward their mean, as far as chance explains their differences."""
    pairs = np.triu_indices(len(corr), 1)
    errors = np.full(len(pairs[0]), (1 - np.abs(corr[pairs]).max()) / rows**0.5)
    found = np.eye(len(corr))
    found[pairs] = found.T[pairs] = toward_common(corr[pairs], errors)[0]
    return as_correlation(found)


def looks_correlated(data: Dataset) -> bool:
    """Whether the columns scatter as their errors say, and some of their combinations less than that.

    Under independent noise no prior can do that. The combinations come from half of the rows, and the
    scatter from the others.
    """
    if not isinstance(data.kernel, NormalNoise) or data.kernel.normal_noise(data.rows)[1] is not None:
        return False
    if (dimension := data.rows.y.shape[1]) < 2 or data.fitted.sum() < FEWEST_ROWS:
        return False
    z = z_scores(data.take(np.arange(0, len(data.rows), 1 + len(data.rows) * dimension // MOST_VALUES)))
    rng = np.random.default_rng(0)
    # A missing value is filled with fresh noise, which can only hide a correlation.
    z = rng.permutation(np.where(np.isnan(z), rng.normal(size=z.shape), z))
    own = np.median(np.abs(z), axis=0) / ndtri(0.75)
    if own.min() < 1 - _margin(len(z)):  # then the errors' size is the plainer fault
        return False
    first, second = np.array_split(z / np.minimum(own, 1), 2)
    first = first.clip(-3, 3)
    narrow = second @ np.linalg.eigh(first.T @ first)[1][:, : dimension // 2]
    return bool(np.median(np.abs(narrow)) / ndtri(0.75) < 1 - _margin(narrow.size))


def _margin(values: int) -> float:
    """For a scatter from the median of so many sizes."""
    return float(SLACK + SIGMAS * 1.17 / values**0.5)


def matched_errors(y: Array, se: Array, df: Array) -> Array:
    """Normal errors that give each y the p-value that it has under Student's t, as correlated noise needs."""
    with np.errstate(all="ignore"):
        t = np.minimum(np.maximum(np.abs(y / se), 1e-3), -stdtrit(df, ndtr(-FARTHEST)))
        stretch = t / -ndtri(stdtr(df, -t))
    return np.asarray(se * np.nan_to_num(stretch, nan=1))
