"""The mean outcome of new observations, given what their units have shown so far."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, as_floats, per_row
from empbayes._base.errors import InputError
from empbayes._base.threads import single_threaded_libraries
from empbayes.data.covariates import label_of, matched
from empbayes.kernels import NormalLikelihood
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.regression import RegressionUnits
from empbayes.kernels.rules import hermite_rule
from empbayes.kernels.units import Units
from empbayes.numerics import RowMixtures, RowPosteriors, matrices
from empbayes.priors import Prior
from empbayes.priors.posteriors import UnderPrior
from empbayes.units.model import UnitModel
from empbayes.units.table import unit_codes

CPU = torch.device("cpu")
UNITS_AT_ONCE, NUMBERS_AT_ONCE = 200, 1 << 20
FAINT, WIDE = 0.01, 4.0  # a component with so little weight and so many times the usual variance is defensive
DRAWS = 4000  # for posteriors that are no mixtures of normals


def _needed(model: UnitModel | None, what: str) -> UnitModel:
    if model is None:
        raise InputError(f"{what} is for a long table, which has unit= or a formula.")
    return model


def unit_labels(model: UnitModel | None, data: Dataset) -> Any:
    _needed(model, "units")
    return data.labels.index


def predicted(
    model: UnitModel | None, prior: Prior, known: Dataset | None, data: Any, given: Mapping[str, Any]
) -> Array:
    """`known` has the units that `prior` was learned from or applied to.

    Any other unit gets the prior itself.
    """
    model = _needed(model, "predict")
    table = model.table(None, {**given, "data": data}, lenient=True)
    columns = {n: as_floats(n, v) for n, v in table.columns.items() if n not in ("weights", "covariates")}
    sizes = [
        len(v)
        for v in (*columns.values(), *([] if isinstance(table.unit, Mapping | None) else [table.unit]))
        if np.ndim(v)
    ]
    rows = max(
        sizes, default=len(data[next(iter(getattr(data, "columns", data)))]) if data is not None else 1
    )
    columns = {name: per_row(name, v, (rows, *v.shape[1:])) for name, v in columns.items()}
    places = _places(table.unit, rows, known)
    kind = RegressionUnits if model.formula else Units
    kernel = kind.for_prediction(model.observation, prior.shape, model.shared, model.free)
    found: Array | None = None
    order = np.argsort(places, kind="stable")
    units, starts = np.unique(places[order], return_index=True)
    cuts = sorted({0, int((units < 0).sum()), *range(0, len(units), UNITS_AT_ONCE), len(units)})
    with single_threaded_libraries(), torch.no_grad():
        for first, last in pairwise(cuts):
            theta, shares = _nodes(_posteriors(prior, known, units[first:last]))
            members = order[starts[first] : starts[last] if last < len(units) else rows]
            for some in np.array_split(members, 1 + len(members) * theta[0].numel() // NUMBERS_AT_ONCE):
                owners = torch.from_numpy(np.searchsorted(units[first:last], places[some]))
                own = {
                    n: torch.tensor(np.broadcast_to(v, (rows, *v.shape[1:]))[some])[:, None]
                    for n, v in columns.items()
                }
                means = torch.einsum(
                    "nm...,nm->n...",
                    kernel.means(own, theta[owners]).nan_to_num(torch.nan, 1e300),
                    shares[owners],
                )
                found = np.empty((rows, *means.shape[1:])) if found is None else found
                found[some] = means.numpy()
    return np.empty(0) if found is None else found


def _places(unit: Any, rows: int, known: Dataset | None) -> Index:
    """Each row's place among the known units, or -1."""
    if unit is None or known is None:
        return np.full(rows, -1)
    codes, labels = unit_codes(unit, rows, lenient=True)
    index = {
        label_of(label): place
        for place, label in enumerate(known.labels.index.tolist())
        if known.noisy[place]
    }
    return np.array([index.get(matched(label_of(label), index), -1) for label in labels.tolist()], np.intp)[
        codes
    ]


def _posteriors(prior: Prior, known: Dataset | None, units: Index) -> RowPosteriors:
    if known is None or units[0] < 0:
        if type(prior).given is not Prior.given or prior.rows > 1:
            raise InputError("This prior depends on covariates, so predict takes known units only.")
        return prior.update(NormalLikelihood.blank(1, prior.dimension, CPU))
    some = known.take(units)
    return UnderPrior(prior.for_data(some), some, CPU).block(slice(0, len(units)))


def _nodes(posteriors: RowPosteriors) -> tuple[Tensor, Tensor]:
    """Values of theta, (units, nodes, d), and their shares of each unit's posterior."""
    if not isinstance(posteriors, RowMixtures):
        theta = torch.from_numpy(posteriors.draws(DRAWS, np.random.default_rng(0)))
        return theta, torch.full(theta.shape[:2], 1 / DRAWS, dtype=theta.dtype)
    points, weights, dimension = posteriors.points, posteriors.weights.clone(), len(posteriors.means)
    means = posteriors.means.expand(-1, -1, weights.shape[1])
    # The faint wide normals that guard against outliers would make the mean of an exponential infinite.
    sizes = posteriors.covs.diagonal().sum(dim=-1)
    lags = (means - (means * weights).sum(dim=1, keepdim=True)).square().sum(dim=0)
    usual = (weights * lags).sum(dim=0) + (weights[points:] * sizes * (weights[points:] > FAINT)).sum(dim=0)
    weights[points:] *= (weights[points:] > FAINT) | (sizes <= WIDE * usual)
    weights *= weights > 1e-7
    kept = weights[points:].any(dim=1)
    rule = hermite_rule(
        dimension, (15 if posteriors.exact else 3 if dimension == 1 else 5) if dimension < 4 else 3, CPU
    )
    factors = matrices.cholesky(posteriors.covs[:, :, kept])
    u = (
        matrices.apply(factors[:, :, None], rule.nodes[:, :, None, None])
        + means[:, None, points:][:, :, kept]
    )
    masses = (rule.log_volumes - rule.nodes.square().sum(dim=0) / 2).exp()[:, None, None] * weights[points:][
        kept
    ]
    u, shares = (
        torch.cat([means[:, :points], u.flatten(1, 2)], dim=1),
        torch.cat([weights[:points], masses.flatten(0, 1)]),
    )
    return posteriors.link.theta(u).permute(2, 1, 0), (shares / shares.sum(dim=0)).T
