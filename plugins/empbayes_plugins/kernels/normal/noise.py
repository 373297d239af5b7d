"""Check the ways of giving normal noise, and bring them to one form: standard errors and correlations."""

from collections.abc import Mapping

import numpy as np

import empbayes as eb
from empbayes.data import Array, Mask, per_row, refuse, shared
from empbayes.kernels import check_normal_columns, check_se, se_out_of_range

MAX_Y = 1e75
SINGULAR = 1e-10  # the least eigenvalue of a correlation matrix that can be inverted reliably
ROUNDING = 1e-5  # how far from symmetric, or from a unit diagonal, a matrix may have been rounded


def check_noise(y: Array, columns: Mapping[str, Array]) -> eb.Rows:
    check_normal_columns(columns)
    refuse(np.abs(y) > MAX_Y, "y", f"is beyond ±{MAX_Y:g}", "Rescale the data.", y)
    shape, y = y.shape, y.reshape(len(y), -1)
    matrix: Array | None
    if "cov" in columns:
        name, matrix = "cov", _matrices("cov", columns["cov"], y.shape)
        variance = matrix.diagonal(axis1=1, axis2=2)
        _refuse_rows(variance < 0, name, "has a negative variance", columns)
        se = np.sqrt(variance)
        _refuse_rows(se_out_of_range(se), name, "has a variance beyond 1e±140", columns)
    else:
        name, se = "corr", columns["se"]
        matrix = _matrices("corr", columns["corr"], y.shape) if "corr" in columns else None
        per_row("se", se, shape)
        check_se(se)
        se = per_row("se", se, shape).reshape(-1, y.shape[1])

    checked, known = {"se": se}, None
    unseen: Mask = ~((se > 0) & (se < np.inf))
    if np.isnan(y).any() or unseen.any():
        unseen = unseen | np.isnan(y)
        if (se == 0).any():
            known = np.where(se == 0, y, np.nan)
        checked["se"], y = np.where(unseen, np.inf, se), _filled(y, unseen)
    if matrix is not None:
        corr = _correlations(name, matrix, se, unseen, columns)
        if (corr != np.eye(y.shape[1])).any():
            checked["corr"] = corr
    return eb.Rows(y, {name: shared(values) for name, values in checked.items()}, np.ones(len(y)), known)


def _filled(y: Array, unseen: Mask) -> Array:
    """Unseen values carry no weight, but a search starts from them: give each a value from its column."""
    y = y.copy()
    for column, gaps in zip(y.T, unseen.T, strict=True):
        column[gaps] = 0 if gaps.all() else np.resize(column[~gaps], gaps.sum())
    return y


def _matrices(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    rows, dimension = shape
    if values.shape not in ((dimension, dimension), (rows, dimension, dimension)):
        raise eb.InputError(
            f"{name} has shape {values.shape}. For these rows it must have shape "
            f"{(dimension, dimension)} or {(rows, dimension, dimension)}."
        )
    return values.reshape(-1, dimension, dimension)


def _correlations(name: str, matrix: Array, se: Array, unseen: Mask, columns: Mapping[str, Array]) -> Array:
    identity = np.eye(se.shape[1])
    if name == "cov":
        exact = (se == 0)[:, :, None] & (np.abs(matrix) > 0)
        _refuse_rows(exact, name, "is not positive definite", columns)
        scale = np.where((se > 0) & (se < np.inf), se, 1)
        matrix = matrix / scale[:, :, None] / scale[:, None, :]
    corr = np.where(unseen[:, :, None] | unseen[:, None, :], identity, matrix)
    _refuse_rows(~np.isfinite(corr), name, "has an entry that is missing or infinite", columns)
    _refuse_rows(np.abs(corr - corr.mT) > ROUNDING, name, "is not symmetric", columns)
    _refuse_rows(np.abs(corr - 1) * identity > ROUNDING, name, "has a diagonal other than 1", columns)
    _refuse_rows(np.linalg.eigvalsh(corr) < SINGULAR, name, "is not positive definite", columns)
    return np.where(identity, 1, (corr + corr.mT) / 2)


def _refuse_rows(bad: Mask, name: str, fault: str, columns: Mapping[str, Array]) -> None:
    kind = "covariance" if name == "cov" else "correlation"
    advice = f"A {kind} matrix must be symmetric, with every eigenvalue above zero."
    where = bad.reshape(len(bad), -1).any(axis=1 if columns[name].ndim == 3 else None)
    refuse(np.asarray(where), name, fault, advice)


def precision(rows: eb.Rows, full: bool = False) -> Array:
    """The inverse covariances: (rows or 1, d, d), or only their diagonals if the rest is zero."""
    inverse_se = 1 / rows.columns["se"]
    if "corr" in rows.columns:
        return np.linalg.inv(rows.columns["corr"]) * inverse_se[:, :, None] * inverse_se[:, None, :]
    return inverse_se[:, :, None] ** 2 * np.eye(inverse_se.shape[1]) if full else inverse_se**2


def log_height(rows: eb.Rows) -> Array:
    """The log density at its mode, (rows or 1,)."""
    se = rows.columns["se"]
    height = -np.log(np.where(np.isinf(se), 1, se * np.sqrt(2 * np.pi))).sum(axis=1)
    if "corr" in rows.columns:
        height = height - 0.5 * np.linalg.slogdet(rows.columns["corr"])[1]
    return np.asarray(height)
